"use strict";
const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const [player, cursor, playbackError, order] =
  ["player", "cursor", "playback-error", "order"].map((id) => document.getElementById(id));
const sourceVideo = player.querySelector("video");

function formatTimestamp(seconds) {
  const tenths = Math.round(seconds * 10), minutes = Math.floor(tenths / 600);
  const start = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}`;
  return `${start}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function getPointerFraction(element, { clientX }) {
  const box = element.getBoundingClientRect();
  return Math.max(0, (clientX - box.left) / box.width);
}

// A rejected play request leaves the video paused at the right frame, with its controls.
const playVideo = (video) => video.play().catch(() => {});

// One video at a time.
document.addEventListener("play", ({ target }) => {
  for (const video of selectAll("video")) if (video !== target) video.pause();
}, true);

for (const card of selectAll(".incident:has(> video)")) {
  const [video, chart, playhead] = ["video", ".chart", ".playhead"].map((selector) => card.querySelector(selector));
  const [start, from, to] = [card.dataset.start, chart.dataset.from, chart.dataset.to].map(Number);
  // A little past the time, so that rounding does not land on the frame before.
  const seek = (time) => {
    video.preload = "auto";
    video.currentTime = Math.max(0, time - start + 0.002);
  };
  video.addEventListener("timeupdate", () => {
    playhead.style.left = `${(100 * (start + video.currentTime - from)) / (to - from)}%`;
    playhead.hidden = false;
  });
  chart.addEventListener("click", (pointer) => seek(from + getPointerFraction(chart, pointer) * (to - from)));
  card.addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (!button) return;
    if ("slow" in button.dataset) {
      video.playbackRate = video.playbackRate === 1 ? 0.25 : 1;
      button.setAttribute("aria-pressed", video.playbackRate !== 1);
    } else if ("play" in button.dataset) {
      seek(button.dataset.play);
      playVideo(video);
    } else {
      video.pause();
      seek(button.dataset.show);
    }
  });
}

function openPlayer(timeline, time) {
  const { name, source } = timeline.dataset;
  const showError = () => {
    playbackError.textContent = `This page cannot play the video. Open it with crash-tf review, or in a video player at ${formatTimestamp(time)}.`;
    [playbackError.hidden, sourceVideo.hidden] = [false, true];
  };
  document.getElementById("playing").textContent = `${name} at ${formatTimestamp(time)}`;
  [playbackError.hidden, sourceVideo.hidden, cursor.hidden] = [true, false, true];
  player.showModal();
  if (!source) return showError();
  sourceVideo.onerror = showError;
  // A browser may play the audio of a video stream that it cannot decode.
  sourceVideo.onloadedmetadata = () => (sourceVideo.videoWidth ? player.open && playVideo(sourceVideo) : showError());
  sourceVideo.src = source;
  sourceVideo.currentTime = time;
}
player.addEventListener("close", () => sourceVideo.pause());
player.addEventListener("click", ({ target }) => target === player && player.close());

for (const timeline of selectAll(".timeline")) {
  const getPointerTime = (pointer) => getPointerFraction(timeline, pointer) * timeline.dataset.duration;
  timeline.addEventListener("mousemove", (pointer) => {
    cursor.textContent = formatTimestamp(getPointerTime(pointer));
    cursor.style.left = `${pointer.clientX}px`;
    cursor.style.top = `${timeline.getBoundingClientRect().top - 2}px`;
    cursor.hidden = false;
  });
  timeline.addEventListener("mouseleave", () => { cursor.hidden = true; });
  timeline.addEventListener("click", (pointer) => {
    const mark = pointer.target.closest("a");
    if (mark) document.querySelector(`${mark.hash} [data-play]`)?.click();
    else openPlayer(timeline, getPointerTime(pointer));
  });
  timeline.addEventListener("keydown", (key) => {
    if (key.key !== "Enter" || key.target !== timeline) return;
    key.preventDefault();
    openPlayer(timeline, Math.max(0, timeline.dataset.peakTime - 2));
  });
}

const rows = selectAll("#videos li");
order?.addEventListener("change", () => {
  const sorted = order.value === "score" ? [...rows].sort((a, b) => b.dataset.peakScore - a.dataset.peakScore) : rows;
  rows[0].parentElement.append(...sorted);
});
