// The selected incident: its player, chart, facts, note and evidence package.
import { createLatestFilter, getJson, sendJson } from "./api.js";
import { createScoreTrack } from "./chart.js";
import { createElement, getElement } from "./dom.js";
import { createTags, formatIncidentTime, formatTime } from "./format.js";
import { showProblem } from "./notifications.js";
import { Player } from "./player.js";

const LEAD_SECONDS = 2.5; // Playback starts this long before the incident.
const NOTE_DELAY_MS = 400;
const REASONS = {
  crash: "The model found a crash here.",
  candidate: "The score is raised, but not enough to report a crash.",
  manual: "You marked this moment in the timeline.",
  locked: "The camera locked this recording for an impact. The model found nothing.",
  acceleration: "The camera's sensor measured an impact. The model found nothing.",
};

export const incidentPlayer = new Player(getElement("incident-player"));
const noteField = getElement("note");
const keepLatest = createLatestFilter();
const unsavedNotes = new Map();
let incident = null;
let noteTimer;
let noteRequests = Promise.resolve();

export function saveNotes() {
  clearTimeout(noteTimer);
  noteRequests = noteRequests.then(async () => {
    for (const [id, note] of unsavedNotes) {
      try {
        await sendJson("PUT", `incidents/${id}/note`, { note });
        if (unsavedNotes.get(id) === note) unsavedNotes.delete(id);
      } catch (error) {
        showProblem(`The note was not saved: ${error.message}`);
      }
    }
  });
  return noteRequests;
}

export function showVerdict(summary) {
  getElement("incident-tags").replaceChildren(...createTags(summary));
  getElement("confirm").ariaPressed = summary.verdict === "confirmed";
  getElement("dismiss").ariaPressed = summary.verdict === "dismissed";
}

/** `summary` is an entry of the queue, or null to show no incident. */
export async function showIncident(summary) {
  incident = null;
  noteField.readOnly = true;
  noteField.value = "";
  incidentPlayer.load([]);
  getElement("incident").hidden = !summary;
  if (!summary) return keepLatest(Promise.resolve());
  getElement("incident-title").textContent = formatIncidentTime(summary);
  getElement("incident-reason").textContent = REASONS[summary.kind] ?? REASONS[summary.flag_reason] ?? "";
  showVerdict(summary);
  incident = await keepLatest(saveNotes().then(() => getJson(`incidents/${summary.id}`)));
  noteField.value = unsavedNotes.get(incident.id) ?? incident.note;
  noteField.readOnly = false;
  showFiles();
  showMeasurements();
  playCameras();
}

function playCameras() {
  const { sources, start } = incident;
  const clock = incident.is_clock_coarse ? null : incident.wall_clock;
  incidentPlayer.formatTime = (time) => formatTime(clock, clock ? time : start + time, 2);
  incidentPlayer.replayTime = -LEAD_SECONDS;
  incidentPlayer.load(sources, -LEAD_SECONDS, { autoplay: !getElement("queue-view").hidden });
  if (sources.length === 0) incidentPlayer.showMessage("This incident has no clip. Scan its footage again to restore it.");
}

async function toggleSpeedUnit() {
  const { id, speed_unit } = incident;
  await sendJson("PUT", "speed_unit", { unit: speed_unit === "kmh" ? "mph" : "kmh" });
  const updated = await getJson(`incidents/${id}`);
  if (incident?.id !== id) return;
  incident = updated;
  showMeasurements();
}

function createTracks() {
  const { scores, threshold, gaps, speed, acceleration } = incident;
  const unitLabel = incident.speed_unit === "kmh" ? "km/h" : "mph";
  const unitButton = createElement("button", { id: "speed-unit", onclick: toggleSpeedUnit, title: "Switch between km/h and mph" }, `Speed, ${unitLabel}`);
  const sensorTracks = [
    { name: "speed", label: unitButton, series: speed, maximum: Math.max(20, ...speed.value), formatValue: (value) => `${Math.round(value)} ${unitLabel}` },
    { name: "acceleration", label: "Acceleration", series: acceleration, maximum: Math.max(1, ...acceleration.value), formatValue: (value) => `${value.toFixed(1)} g` },
  ];
  return [createScoreTrack(scores, threshold, gaps), ...sensorTracks.filter((track) => track.series.time.length)];
}

function showMeasurements() {
  const [source] = incident.sources;
  const range = source
    ? { start: source.start, end: source.start + source.frame_times.at(-1) }
    : { start: incident.scores.time[0] ?? 0, end: incident.scores.time.at(-1) ?? 0 };
  incidentPlayer.chart.draw(range, createTracks(), [{ start: 0, end: incident.duration }]);
  incidentPlayer.update();
  const mapLink = incident.map_url && createElement("a", { href: incident.map_url, target: "_blank", rel: "noreferrer" }, "Open map");
  const facts = [
    ["Vehicle", incident.vehicle],
    ["Highest score", incident.score?.toFixed(2)],
    ["Speed before", incident.speed_before],
    ["Speed after", incident.speed_after],
    ["Peak acceleration", incident.peak_acceleration_g !== null && `${incident.peak_acceleration_g.toFixed(1)} g`],
    ["Location", mapLink],
    ["Not shown", incident.problems.length && createElement("span", { className: "problem" }, incident.problems.join("\n"))],
  ];
  getElement("incident-facts").replaceChildren(
    ...facts.filter(([, value]) => value).map(([name, value]) => createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value))),
  );
}

function showFiles() {
  const createFileItem = ({ path, start, clips }) =>
    createElement("li", {}, `${path} at ${formatTime(null, start, 1)}`, ...clips.map((href) => createElement("a", { href, download: "" }, "Download clip")));
  getElement("incident-files").querySelector("ul").replaceChildren(createElement("li", {}, `Incident ${incident.id}`), ...incident.files.map(createFileItem));
}

async function downloadPackage({ currentTarget: button }) {
  if (!incident) return;
  const { id } = incident;
  const label = button.textContent;
  Object.assign(button, { disabled: true, textContent: "Preparing the files…" });
  try {
    await saveNotes();
    const { url, warnings } = await sendJson("POST", `incidents/${id}/package`);
    createElement("a", { href: url, download: "" }).click();
    warnings.forEach(showProblem);
  } finally {
    Object.assign(button, { disabled: false, textContent: label });
  }
}

noteField.oninput = () => {
  unsavedNotes.set(incident.id, noteField.value);
  clearTimeout(noteTimer);
  noteTimer = setTimeout(saveNotes, NOTE_DELAY_MS);
};
noteField.onblur = saveNotes;
noteField.onkeydown = (event) => {
  if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
  event.preventDefault();
  event.stopPropagation();
  noteField.blur();
};
addEventListener("pagehide", saveNotes);
getElement("pack").onclick = downloadPackage;
