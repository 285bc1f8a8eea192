// Time series plots. A range is {start, end} in seconds, and a series is {time: [], value: []}.
import { createElement, createSvgElement } from "./dom.js";

const PLOT_WIDTH = 1000;
const PLOT_HEIGHT = 100;
const VERTICAL_FILL = 0.92;
const MAX_SAMPLE_INTERVAL = 2.5; // Seconds. A longer interval without samples interrupts the line.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const getFraction = (range, time) => clamp((time - range.start) / (range.end - range.start || 1), 0, 1);

export function getPointerTime(plot, range, event) {
  const { left, width } = plot.getBoundingClientRect();
  return range.start + clamp((event.clientX - left) / width, 0, 1) * (range.end - range.start);
}

export function createInterval(className, range, { start, end, reason = "" }, tagName = "div") {
  const [left, right] = [start, end].map((time) => 100 * getFraction(range, time));
  return createElement(tagName, { className, title: reason, style: { left: `${left}%`, width: `${right - left}%` } });
}

/** Splits the series into runs of [x, y] points, with the highest value for each x. */
function getRuns(range, { time, value }, maximum) {
  const runs = [];
  time.forEach((seconds, index) => {
    if (!(seconds - time[index - 1] <= MAX_SAMPLE_INTERVAL)) runs.push([]);
    const x = Math.round(PLOT_WIDTH * getFraction(range, seconds));
    const y = PLOT_HEIGHT * (0.98 - (VERTICAL_FILL * value[index]) / maximum);
    const run = runs.at(-1);
    if (run.at(-1)?.[0] === x) run.at(-1)[1] = Math.min(run.at(-1)[1], y);
    else run.push([x, y]);
  });
  return runs;
}

export function createSeriesImage(range, series, maximum) {
  const runs = getRuns(range, series, maximum);
  const lines = runs.map((run) => `M${run.join("L")}`);
  const areas = runs.map((run, index) => `${lines[index]}V${PLOT_HEIGHT}H${run[0][0]}Z`);
  return createSvgElement(
    "svg",
    { viewBox: `0 0 ${PLOT_WIDTH} ${PLOT_HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
    createSvgElement("path", { class: "area", d: areas.join("") }),
    createSvgElement("path", { class: "line", d: lines.join("") }),
  );
}

function getNearestValue({ time, value }, seconds) {
  const before = time.findLastIndex((sampleTime) => sampleTime <= seconds);
  const index = before < 0 || time[before + 1] - seconds < seconds - time[before] ? before + 1 : before;
  return Math.abs(time[index] - seconds) <= MAX_SAMPLE_INTERVAL / 2 ? value[index] : null;
}

export function createScoreTrack(series, threshold, gaps) {
  return { name: "score", label: "Crash score", series, maximum: 1, threshold, gaps, formatValue: (score) => score.toFixed(2) };
}

/** Stacked plots with one playhead. Dragging on a plot calls `onSeek(time)`. */
export class Chart {
  #root;
  #onSeek;
  #range = { start: 0, end: 0 };
  #outputs = [];

  constructor(root, onSeek) {
    this.#root = root;
    this.#onSeek = onSeek;
  }

  /** `events` are ranges to highlight. */
  draw(range, tracks, events = []) {
    this.#range = range;
    this.#outputs = tracks.map((track) => [track, createElement("output", { ariaLive: "off" })]);
    this.#root.replaceChildren(
      ...this.#outputs.flatMap(([track, output]) => [
        createElement("div", { className: `track-label series-${track.name}` }, track.label, output),
        this.#createPlot(track, events),
      ]),
    );
  }

  #createPlot({ name, series, maximum, threshold, gaps = [] }, events) {
    const range = this.#range;
    const plot = createElement(
      "div",
      { className: `plot series-${name}` },
      ...events.map((event) => createInterval("event", range, event)),
      threshold && createElement("div", { className: "threshold", style: { bottom: `${100 * VERTICAL_FILL * threshold}%` } }),
      createSeriesImage(range, series, maximum),
      ...gaps.map((gap) => createInterval("gap", range, gap)),
      createElement("div", { className: "playhead" }),
    );
    plot.onpointerdown = (event) => {
      plot.setPointerCapture(event.pointerId);
      this.#onSeek(getPointerTime(plot, range, event));
    };
    plot.onpointermove = (event) => {
      if (plot.hasPointerCapture(event.pointerId)) this.#onSeek(getPointerTime(plot, range, event));
    };
    return plot;
  }

  showTime(time) {
    this.#root.style.setProperty("--playhead", getFraction(this.#range, time));
    for (const [track, output] of this.#outputs) {
      const value = getNearestValue(track.series, time);
      output.value = value === null ? "–" : track.formatValue(value);
    }
  }
}
