// Plays several cameras in sync. The first camera is the clock, and the others follow it.
// A source is {url, start, frame_times, label, poster}: `start` is the time of its first frame on the shared axis.
import { Chart, clamp } from "./chart.js";
import { createElement, getElement } from "./dom.js";

const SLOW_RATE = 0.25;
const MAX_DRIFT = 0.3; // Seconds. A larger drift is corrected by seeking, a smaller one by the playback rate.
const SEEK_MARGIN = 0.002; // Seconds after a frame's timestamp, so that rounding never selects the previous frame.

const getEndTime = (source) => source.start + source.frame_times.at(-1);

function startPlayback(video) {
  // play() rejects when pause() or an unload interrupts it. A decoding error raises the "error" event.
  video.play().catch(() => {});
}

function releaseVideo(video) {
  video.onended = video.onerror = video.onloadeddata = null;
  video.removeAttribute("src");
  video.load();
}

export class Player {
  /** Called when the first camera ends. */
  onEnded = () => {};
  /** Called with a time outside the first camera's source, before it is clamped. Returns true if it handled it. */
  onSeekOutside = () => false;
  formatTime = () => "";
  replayTime = 0;
  #root;
  #cameras = [];
  #isSlow = false;
  #hasSound = false;
  #animationFrame;

  constructor(root) {
    this.#root = root;
    root.classList.add("player");
    root.append(getElement("player-template").content.cloneNode(true));
    this.chart = new Chart(this.#find(".chart"), (time) => this.seek(time));
    this.#find(".play").onclick = () => this.togglePlayback();
    this.#find(".step-back").onclick = () => this.stepFrame(-1);
    this.#find(".step-forward").onclick = () => this.stepFrame(1);
    this.#find(".slow").onclick = () => this.toggleSlowMotion();
    this.#find(".sound").onclick = ({ currentTarget }) => {
      currentTarget.ariaPressed = this.#hasSound = !this.#hasSound;
      this.update();
    };
  }

  #find(selector) {
    return this.#root.querySelector(selector);
  }

  get isPlaying() {
    return this.#cameras[0]?.video.paused === false;
  }

  /** Seconds on the shared axis, or null without a source. */
  get time() {
    const [leader] = this.#cameras;
    return leader ? leader.source.start + leader.video.currentTime : null;
  }

  /** With `isContinuation`, the previous picture stays until the new one is decoded. */
  load(sources, time, { autoplay = true, isContinuation = false } = {}) {
    this.pause();
    const previousVideos = this.#root.querySelectorAll("video");
    const cameras = (this.#cameras = sources.map((source) => this.#createCamera(source)));
    const showCameras = () => {
      if (cameras !== this.#cameras) return;
      previousVideos.forEach(releaseVideo);
      this.#find(".cameras").replaceChildren(...cameras.map((camera) => camera.figure));
    };
    if (cameras.length === 0) {
      showCameras();
      this.update();
      return;
    }
    const { video } = cameras[0];
    video.onplay = video.onpause = video.onseeked = () => this.update();
    video.onended = () => this.onEnded();
    if (isContinuation) video.onloadeddata = showCameras;
    else showCameras();
    this.#setTime(time);
    if (autoplay) startPlayback(video);
  }

  #createCamera(source) {
    const video = createElement("video", { src: source.url, muted: true, playsInline: true, preload: "auto" });
    const figure = createElement("figure", {}, video, createElement("figcaption", {}, source.label));
    figure.onclick = () => this.togglePlayback();
    figure.ondblclick = () => (document.fullscreenElement ? document.exitFullscreen() : figure.requestFullscreen());
    video.onerror = () => this.showMessage("The browser could not play this video.", figure.isConnected ? figure : undefined);
    return { source, video, figure };
  }

  showMessage(text, parent = this.#find(".cameras")) {
    parent.querySelector(":scope > .message")?.remove();
    parent.append(createElement("p", { className: "message" }, text));
  }

  #setTime(time) {
    const [{ source, video }] = this.#cameras;
    video.currentTime = clamp(time, source.start, getEndTime(source)) - source.start + SEEK_MARGIN;
    this.update();
  }

  seek(time) {
    const source = this.#cameras[0]?.source;
    const isInside = source && time >= source.start && time <= getEndTime(source);
    if ((isInside || !this.onSeekOutside(time)) && source) this.#setTime(time);
  }

  stepFrame(direction) {
    if (this.#cameras.length === 0) return;
    this.pause();
    const [{ source, video }] = this.#cameras;
    const times = source.frame_times;
    const index = Math.max(times.findLastIndex((time) => time <= video.currentTime), 0);
    const extrapolatedTime = times[index] + direction * (times[1] ?? 1) + SEEK_MARGIN;
    this.seek(source.start + (times[index + direction] ?? extrapolatedTime));
  }

  play() {
    if (this.#cameras.length) startPlayback(this.#cameras[0].video);
  }

  pause() {
    for (const { video } of this.#cameras) video.pause();
  }

  togglePlayback() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  toggleSlowMotion() {
    this.#find(".slow").ariaPressed = this.#isSlow = !this.#isSlow;
    this.update();
  }

  replay() {
    this.seek(this.replayTime);
    this.play();
  }

  /** Synchronizes the cameras and the display, and repeats at each animation frame during playback. */
  update() {
    cancelAnimationFrame(this.#animationFrame);
    const { time, isPlaying } = this;
    this.#root.classList.toggle("playing", isPlaying);
    this.#find(".play").ariaLabel = isPlaying ? "Pause" : "Play";
    this.#find(".time").value = time === null ? "" : this.formatTime(time);
    if (time === null) return;
    const [leader, ...followers] = this.#cameras;
    leader.video.playbackRate = this.#isSlow ? SLOW_RATE : 1;
    leader.video.muted = !this.#hasSound;
    for (const camera of followers) this.#synchronize(camera, leader.video, time);
    this.chart.showTime(time);
    if (isPlaying) this.#animationFrame = requestAnimationFrame(() => this.update());
  }

  #synchronize({ source, video, figure }, leaderVideo, time) {
    const lastTime = source.frame_times.at(-1) + SEEK_MARGIN;
    const expectedTime = clamp(time - source.start, 0, lastTime);
    const distance = Math.abs(time - source.start - expectedTime);
    figure.classList.toggle("out-of-range", distance > MAX_DRIFT);
    const drift = video.currentTime - expectedTime;
    if (leaderVideo.paused || leaderVideo.seeking || distance > 0) {
      video.pause();
      if (Math.abs(drift) > SEEK_MARGIN / 2) video.currentTime = expectedTime;
      return;
    }
    if (video.seeking) return;
    if (Math.abs(drift) > MAX_DRIFT) video.currentTime = expectedTime;
    else if (video.paused && !video.ended) startPlayback(video);
    // Quantized, because each change of the rate reconfigures the browser's media pipeline.
    video.playbackRate = leaderVideo.playbackRate * (1 - clamp(Math.round(drift * 30) / 10, -0.5, 0.5));
  }
}
