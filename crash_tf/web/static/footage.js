// Plays any moment of the scanned footage, in chunks that the server prepares, and marks a missed crash.
import { createLatestFilter, getJson, sendJson } from "./api.js";
import { clamp, createScoreTrack } from "./chart.js";
import { createElement, getElement } from "./dom.js";
import { formatDate, formatTime } from "./format.js";
import { enqueueAction, pushUndoAction, undoLastAction } from "./history.js";
import { showMessage } from "./notifications.js";
import { Player } from "./player.js";
import { saveVerdict } from "./queue.js";

const SEEK_DELAY_MS = 200; // While the user drags over the chart, no chunk is requested.
const END_MARGIN = 0.05;

export const footagePlayer = new Player(getElement("footage-player"));
const markButton = getElement("mark-crash");
const keepLatest = createLatestFilter();
/** {videos, video, onTime, chunkEnd}: the camera's videos in this trip, and the one that is loaded. */
let playback = null;
let seekTimer;

const requestChunk = (video, time) => getJson(`videos/${video.id}/chunk`, { time });

/** Returns [video, time] of the footage after the loaded chunk, or null at the end of the trip. */
function findContinuation() {
  const { videos, video, chunkEnd } = playback;
  if (chunkEnd < video.duration - END_MARGIN) return [video, chunkEnd];
  const next = videos[videos.indexOf(video) + 1];
  return next ? [next, clamp(video.offset + video.duration - next.offset, 0, next.duration)] : null;
}

function showVideo(video) {
  getElement("footage-title").textContent = video.clock ? formatDate(video.clock) : video.name;
  getElement("footage-name").textContent = video.clock ? video.name : "";
  footagePlayer.chart.draw({ start: 0, end: video.duration }, [createScoreTrack(video.scores, video.threshold, video.gaps)]);
}

async function loadChunk(next, time, options = {}) {
  const { video, onTime } = next;
  time = clamp(time, 0, Math.max(video.duration - END_MARGIN, 0));
  markButton.disabled = true;
  footagePlayer.pause();
  if (!options.isContinuation) footagePlayer.showMessage("Loading…");
  const chunk = await keepLatest(requestChunk(video, time).catch((error) => error));
  playback = { ...next, chunkEnd: chunk.end };
  showVideo(video);
  if (chunk instanceof Error) {
    footagePlayer.load([]);
    footagePlayer.showMessage(chunk.message);
    return;
  }
  footagePlayer.formatTime = (seconds) => {
    onTime(video.offset + seconds);
    return formatTime(video.clock, seconds, 2);
  };
  footagePlayer.load([chunk], time, { ...options, autoplay: (options.autoplay ?? true) && !getElement("timeline-view").hidden });
  markButton.disabled = false;
  const continuation = findContinuation();
  // Prefetch. If it fails, the error is shown when playback reaches that chunk.
  if (continuation) requestChunk(...continuation).catch(() => {});
}

/** `onTime` receives the playback position in seconds from the start of the trip. */
export function playFootage(videos, video, time, onTime) {
  clearTimeout(seekTimer);
  footagePlayer.replayTime = time;
  getElement("footage").scrollIntoView({ block: "nearest" });
  return loadChunk({ videos, video, onTime }, time);
}

export function markCrash() {
  if (markButton.disabled) return;
  footagePlayer.pause();
  const request = { video_id: playback.video.id, time: clamp(footagePlayer.time, 0, playback.video.duration) };
  markButton.disabled = true;
  showMessage("Saving the clips and the original files…");
  return enqueueAction(async () => {
    const { id, is_created, previous_verdict } = await sendJson("POST", "incidents", request).finally(() => (markButton.disabled = false));
    pushUndoAction(async () => {
      await (is_created ? sendJson("DELETE", `incidents/${id}`) : saveVerdict(id, previous_verdict));
      dispatchEvent(new Event("catalogchange"));
      showMessage("Undone.");
    });
    dispatchEvent(new Event("catalogchange"));
    const openButton = createElement("button", { onclick: () => dispatchEvent(new CustomEvent("openincident", { detail: id })) }, "Open");
    const text = is_created ? "Marked as a crash." : "Confirmed the incident at this moment.";
    showMessage(text, openButton, createElement("button", { onclick: undoLastAction }, "Undo"));
  });
}

footagePlayer.onEnded = () => {
  const continuation = findContinuation();
  if (!continuation) return;
  const [video, time] = continuation;
  if (video !== playback.video) footagePlayer.replayTime = 0;
  loadChunk({ ...playback, video }, time, { isContinuation: true });
};
footagePlayer.onSeekOutside = (time) => {
  if (!playback) return false;
  const autoplay = footagePlayer.isPlaying;
  clearTimeout(seekTimer);
  seekTimer = setTimeout(() => loadChunk(playback, time, { autoplay }), SEEK_DELAY_MS);
  return true;
};
markButton.onclick = markCrash;
footagePlayer.showMessage("The footage plays from the memory card, so keep it in.");
