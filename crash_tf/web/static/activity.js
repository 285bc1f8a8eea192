// The state of the server's background work: a scan, and copies of original files.
import { getJson, sendJson } from "./api.js";
import { getElement } from "./dom.js";
import { formatCount } from "./format.js";
import { showProblem } from "./notifications.js";

const POLL_INTERVAL_MS = 500;
let pollTimer;
let shownProblemCount = 0;
let storedCount = 0;
let previousScanJson = "null";

function describeScan(scan) {
  switch (scan.state) {
    case "running": {
      if (!scan.file_count) return `Looking for videos in ${scan.path}…`;
      if (scan.fraction >= 1) return "Saving the clips…";
      return `Scanning ${scan.path}: ${scan.done_count} of ${formatCount(scan.file_count, "file")}, ${Math.floor(100 * scan.fraction)}%`;
    }
    case "cancelled":
      return `The scan was cancelled, so ${scan.path} has not been checked. Scan it again to continue.`;
    case "failed":
      return `The scan failed, so ${scan.path} has not been checked: ${scan.message}`;
    default:
      return scan.message;
  }
}

function showScan(scan) {
  if (JSON.stringify(scan) === previousScanJson) return;
  previousScanJson = JSON.stringify(scan);
  const isRunning = scan.state === "running";
  getElement("scan-status").hidden = false;
  getElement("scan-message").textContent = describeScan(scan);
  Object.assign(getElement("scan-progress"), { hidden: !isRunning, value: scan.fraction });
  getElement("cancel-scan").hidden = !isRunning;
  getElement("close-scan-status").hidden = isRunning;
  getElement("show-scan").disabled = isRunning;
  if (!isRunning || scan.stored_count > storedCount) dispatchEvent(new Event("catalogchange"));
  storedCount = scan.stored_count;
}

/** Repeats until the server is idle. */
export async function pollActivity() {
  const { scan, copy_count, problems } = await getJson("activity");
  getElement("activity").textContent = copy_count ? "Saving the original files. Keep the card in." : "";
  problems.slice(shownProblemCount).forEach(showProblem);
  shownProblemCount = problems.length;
  showScan(scan);
  clearTimeout(pollTimer);
  if (copy_count || scan?.state === "running") pollTimer = setTimeout(pollActivity, POLL_INTERVAL_MS);
}

getElement("cancel-scan").onclick = () => sendJson("DELETE", "scan").then(pollActivity);
getElement("close-scan-status").onclick = () => (getElement("scan-status").hidden = true);
