// Start-up, navigation between the two views, the banner of unscanned footage, and keyboard shortcuts.
import { pollActivity } from "./activity.js";
import { RequestError, getJson, sendJson } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { footagePlayer, markCrash } from "./footage.js";
import { formatCount } from "./format.js";
import { enqueueAction, undoLastAction } from "./history.js";
import { incidentPlayer } from "./incident.js";
import { showProblem } from "./notifications.js";
import { openIncident, recordVerdict, reloadQueue, selectNext, selectPrevious, setQueueVehicles } from "./queue.js";
import { setScanVehicles } from "./scan.js";
import { reloadTimeline, setTimelineVehicles } from "./timeline.js";

const VIEWS = {
  queue: {
    player: incidentPlayer,
    keys: {
      c: () => recordVerdict("confirmed"),
      d: () => recordVerdict("dismissed"),
      e: () => getElement("note").focus(),
      n: selectNext,
      p: selectPrevious,
      arrowdown: selectNext,
      arrowup: selectPrevious,
    },
  },
  timeline: { player: footagePlayer, keys: { m: markCrash } },
};
let currentView = VIEWS.queue;

function showView(selectedName) {
  currentView = VIEWS[selectedName];
  for (const [name, view] of Object.entries(VIEWS)) {
    getElement(`${name}-view`).hidden = view !== currentView;
    getElement(`show-${name}`).ariaPressed = view === currentView;
    if (view !== currentView) view.player.pause();
  }
  if (currentView === VIEWS.timeline) reloadTimeline();
}

async function showUnscannedFootage() {
  const { count, videos } = await getJson("unscanned");
  const banner = getElement("unscanned");
  banner.hidden = count === 0;
  const scanCount = videos.filter((video) => video.is_unfinished_scan).length;
  banner.querySelector("summary").textContent = [
    scanCount && `${formatCount(scanCount, "scan")} did not finish, or ${scanCount === 1 ? "is" : "are"} still running.`,
    count > scanCount && `${formatCount(count - scanCount, "video")} could not be scanned in full.`,
    "A crash in the missing footage would not be listed.",
  ].filter(Boolean).join(" ");
  const createForgetButton = () =>
    createElement("button", { onclick: () => sendJson("DELETE", "unfinished_scans").then(showUnscannedFootage) }, "Forget unfinished scans");
  banner.querySelector("ul").replaceChildren(
    ...videos.map(({ vehicle, path, problem }) => createElement("li", {}, createElement("b", {}, path), ` (${vehicle}): ${problem}`)),
    ...(scanCount ? [createElement("li", {}, createForgetButton())] : []),
    ...(count > videos.length ? [createElement("li", {}, `${count - videos.length} more are listed in index.html in the output folder.`)] : []),
  );
}

async function reloadCatalog() {
  showUnscannedFootage();
  const { vehicles } = await getJson("vehicles");
  for (const setVehicles of [setQueueVehicles, setTimelineVehicles, setScanVehicles]) setVehicles(vehicles);
  if (currentView === VIEWS.timeline) reloadTimeline();
  await reloadQueue({ keepSelection: true });
}

function getKeyName({ key, code }) {
  // With a non-Latin layout, the physical key selects the shortcut.
  const isLatin = key.charCodeAt(0) < 128;
  return (isLatin ? key : code.replace("Key", "")).toLowerCase();
}

function handleKey(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier || event.target.closest("input, textarea, select, dialog[open]")) return;
  const name = getKeyName(event);
  const { player, keys } = currentView;
  const move = (direction) => (event.shiftKey ? player.seek(player.time + direction) : player.stepFrame(direction));
  const action = {
    " ": () => player.togglePlayback(),
    arrowleft: () => move(-1),
    arrowright: () => move(1),
    s: () => player.toggleSlowMotion(),
    r: () => player.replay(),
    u: undoLastAction,
    "?": () => getElement("keys-dialog").showModal(),
    ...keys,
  }[name];
  if (!action) return;
  event.preventDefault();
  // Holding a key must not give a verdict to incidents that the user has not seen.
  if (!event.repeat || name.startsWith("arrow")) action();
}

for (const name of Object.keys(VIEWS)) getElement(`show-${name}`).onclick = () => showView(name);
for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();
getElement("show-keys").onclick = () => getElement("keys-dialog").showModal();
document.addEventListener("keydown", handleKey);
// Firefox clicks the focused button when Space is released, even if keydown was prevented.
document.addEventListener("keyup", (event) => {
  if (event.key === " " && event.target.matches("button:not(dialog *)")) event.preventDefault();
});
addEventListener("unhandledrejection", (event) => {
  showProblem(event.reason.message);
  if (event.reason instanceof RequestError) event.preventDefault();
});
addEventListener("catalogchange", () => enqueueAction(reloadCatalog));
addEventListener("openincident", ({ detail: id }) => {
  showView("queue");
  enqueueAction(() => openIncident(id));
});
enqueueAction(reloadCatalog);
pollActivity();
