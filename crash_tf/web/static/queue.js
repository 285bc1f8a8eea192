// The filtered list of incidents, the selection and verdicts.
import { createLatestFilter, getJson, sendJson } from "./api.js";
import { pollActivity } from "./activity.js";
import { createElement, getElement, setOptions } from "./dom.js";
import { KIND_LABELS, VERDICT_LABELS, createTags, formatCount, formatIncidentTime } from "./format.js";
import { enqueueAction, pushUndoAction, undoLastAction } from "./history.js";
import { incidentPlayer, showIncident, showVerdict } from "./incident.js";
import { showMessage } from "./notifications.js";

const filterForm = getElement("filters");
const keepLatestCounts = createLatestFilter();
/** Maps an id to {incident, button}, in display order. An entry stays after a verdict, until the next reload. */
const entries = new Map();
let selectedId = null;
let hasMore = false;
let hasFootage = false;

const getFilters = () => Object.fromEntries(new FormData(filterForm));
const matchesVerdictFilter = ({ verdict }) => ["", verdict ?? "none"].includes(getFilters().verdict);

function renderEntry({ incident, button }) {
  button.className = incident.verdict ?? "";
  button.ariaCurrent = incident.id === selectedId;
  const score = incident.score !== null && createElement("span", { className: "score" }, incident.score.toFixed(2));
  button.replaceChildren(
    incident.poster
      ? createElement("img", { className: "thumbnail", loading: "lazy", alt: "", src: incident.poster })
      : createElement("span", { className: "thumbnail" }),
    createElement("span", { className: "tags" }, ...createTags(incident), score),
    createElement("span", {}, formatIncidentTime(incident)),
    createElement("span", { className: "muted" }, incident.vehicle),
  );
}

function addEntry(incident) {
  if (entries.has(incident.id)) return;
  const button = createElement("button", { onclick: () => selectIncident(incident.id) });
  button.dataset.id = incident.id;
  entries.set(incident.id, { incident, button });
  renderEntry(entries.get(incident.id));
  getElement("queue").append(createElement("li", {}, button));
}

async function loadPage({ isFirst = false } = {}) {
  // Entries whose verdict no longer matches, and those opened by id, are not in the server's result.
  const listed = [...entries.values()].filter((entry) => !entry.isUnlisted && matchesVerdictFilter(entry.incident));
  const page = await getJson("incidents", { ...getFilters(), offset: isFirst ? 0 : listed.length });
  if (isFirst) {
    entries.clear();
    getElement("queue").replaceChildren();
  }
  for (const incident of page.incidents) {
    addEntry(incident);
    entries.get(incident.id).isUnlisted = false;
  }
  hasMore = page.has_more;
  getElement("load-more").hidden = !hasMore;
}

async function showCounts() {
  const { total, unreviewed } = await keepLatestCounts(getJson("incident_counts", { ...getFilters(), verdict: null }));
  getElement("queue-count").textContent = `${unreviewed.toLocaleString()} of ${formatCount(total, "incident")} to review`;
  Object.assign(getElement("review-progress"), { max: total || 1, value: total - unreviewed });
}

function showEmptyState() {
  const { verdict, ...otherFilters } = getFilters();
  const isFiltered = verdict !== "none" || Object.values(otherFilters).some(Boolean);
  const [title, text, action, onclick] = hasFootage
    ? [
        isFiltered ? "No incident matches these filters" : "Nothing to review",
        "The model misses some crashes. If you know of one, find the moment in the timeline and mark it.",
        "Open the timeline",
        () => getElement("show-timeline").click(),
      ]
    : ["Nothing has been scanned yet", "Insert the dashcam's memory card, or choose a folder of videos.", "Scan footage", () => getElement("show-scan").click()];
  const [heading, paragraph, button] = getElement("queue-empty").children;
  heading.textContent = title;
  paragraph.textContent = text;
  Object.assign(button, { textContent: action, onclick });
}

function selectIncident(id) {
  if (entries.has(selectedId)) entries.get(selectedId).button.ariaCurrent = false;
  selectedId = id;
  const entry = entries.get(id);
  getElement("queue-empty").hidden = Boolean(entry);
  showIncident(entry?.incident ?? null);
  if (!entry) return showEmptyState();
  entry.button.ariaCurrent = true;
  // In the one-column layout the list is below the player, and the page scrolls.
  const isBesidePlayer = getComputedStyle(getElement("queue-view")).display === "grid";
  if (isBesidePlayer) entry.button.scrollIntoView({ block: "nearest" });
  else scrollTo(0, 0);
}

/** Returns the id of the first entry after the selection that satisfies `predicate`, loading pages as needed. */
async function findNextId(predicate) {
  const ids = [...entries.keys()];
  const id = ids.slice(ids.indexOf(selectedId) + 1).find((candidate) => predicate(entries.get(candidate).incident));
  if (id || !hasMore) return id;
  await loadPage();
  return entries.size > ids.length ? findNextId(predicate) : undefined;
}

export function selectNext() {
  return enqueueAction(async () => {
    const id = await findNextId(() => true);
    if (id) selectIncident(id);
  });
}

export function selectPrevious() {
  return enqueueAction(() => {
    const ids = [...entries.keys()];
    const id = ids[ids.indexOf(selectedId) - 1];
    if (id) selectIncident(id);
  });
}

/** Selects an incident even if the filters exclude it. */
export async function openIncident(id) {
  if (!entries.has(id)) {
    addEntry(await getJson(`incidents/${id}`));
    entries.get(id).isUnlisted = true;
  }
  selectIncident(id);
}

export async function saveVerdict(id, verdict) {
  const incident = await sendJson("PUT", `incidents/${id}/verdict`, { verdict });
  const entry = entries.get(id);
  if (entry) renderEntry(Object.assign(entry, { incident }));
  if (id === selectedId) showVerdict(incident);
  showCounts();
  if (verdict === "confirmed") pollActivity();
}

/** With `toggle`, repeating the current verdict clears it. */
export function recordVerdict(verdict, { toggle = false } = {}) {
  return enqueueAction(async () => {
    const incident = entries.get(selectedId)?.incident;
    if (!incident) return;
    const isCleared = toggle && incident.verdict === verdict;
    await saveVerdict(incident.id, isCleared ? null : verdict);
    pushUndoAction(async () => {
      await saveVerdict(incident.id, incident.verdict);
      await openIncident(incident.id);
      showMessage("Undone.");
    });
    if (isCleared) return;
    const isPending = getFilters().verdict === "none" ? matchesVerdictFilter : () => true;
    const nextId = await findNextId(isPending);
    showMessage(`${VERDICT_LABELS[verdict]}.${nextId ? "" : " That was the last incident in the list."}`);
    if (nextId) selectIncident(nextId);
    else incidentPlayer.pause();
  });
}

/** With `keepSelection`, the selected incident stays on screen if it is still in the list. */
export async function reloadQueue({ keepSelection = false } = {}) {
  showCounts();
  await loadPage({ isFirst: true });
  if (keepSelection && entries.has(selectedId)) showVerdict(entries.get(selectedId).incident);
  else selectIncident(entries.keys().next().value ?? null);
}

export function setQueueVehicles(vehicles) {
  hasFootage = vehicles.length > 0;
  setOptions(filterForm.elements.vehicle, [["", "All vehicles"], ...vehicles.map((name) => [name, name])]);
}

filterForm.elements.kind.append(...Object.entries(KIND_LABELS).map(([kind, label]) => new Option(label, kind)));
filterForm.onchange = ({ target }) => {
  if (target.tagName === "SELECT") target.blur(); // A focused list would consume the letter keys.
  enqueueAction(reloadQueue);
};
getElement("load-more").onclick = () => enqueueAction(loadPage);
getElement("confirm").onclick = () => recordVerdict("confirmed", { toggle: true });
getElement("dismiss").onclick = () => recordVerdict("dismissed", { toggle: true });
getElement("undo").onclick = undoLastAction;
getElement("next").onclick = selectNext;
