// One vehicle's day: a 24-hour overview, and for each trip the coverage, gaps and scores of each camera.
import { createLatestFilter, getJson } from "./api.js";
import { createInterval, createSeriesImage, getFraction, getPointerTime } from "./chart.js";
import { createElement, getElement, setOptions } from "./dom.js";
import { playFootage } from "./footage.js";
import { KIND_LABELS, formatDate, formatDuration, formatTime } from "./format.js";

const DAY_RANGE = { start: 0, end: 86400 };
const form = getElement("day-form");
const keepLatestDays = createLatestFilter();
const keepLatestTrips = createLatestFilter();

const shiftInterval = (interval, offset) => ({ ...interval, start: interval.start + offset, end: interval.end + offset });
const getInterval = (video) => ({ start: video.offset, end: video.offset + video.duration });
const getGaps = (videos) => videos.flatMap((video) => video.gaps.map((gap) => shiftInterval(gap, video.offset)));

function mergeScores(videos) {
  const samples = videos.flatMap(({ scores, offset }) => scores.time.map((time, index) => [time + offset, scores.value[index]]));
  samples.sort((a, b) => a[0] - b[0]);
  return { time: samples.map(([time]) => time), value: samples.map(([, value]) => value) };
}

function createLane(trip, { camera_name, videos }) {
  const range = { start: 0, end: trip.duration };
  const plot = createElement(
    "div",
    { className: "plot series-score", tabIndex: 0, role: "button", ariaLabel: `Play ${camera_name ?? "the footage"}` },
    ...videos.map((video) => createInterval("coverage", range, getInterval(video))),
    createSeriesImage(range, mergeScores(videos), 1),
    ...getGaps(videos).map((gap) => createInterval("gap", range, gap)),
    createElement("div", { className: "playhead" }),
  );
  const playAt = (time) => {
    const video = videos.findLast(({ offset, duration }) => offset <= time && time < offset + duration)
      ?? videos.find(({ offset }) => offset > time) ?? videos.at(-1);
    playFootage(videos, video, time - video.offset, (tripTime) => {
      for (const other of getElement("trips").querySelectorAll(".plot")) other.style.removeProperty("--playhead");
      plot.style.setProperty("--playhead", getFraction(range, tripTime));
    });
  };
  plot.onclick = (event) => playAt(getPointerTime(plot, range, event));
  plot.onkeydown = ({ key }) => key === "Enter" && playAt(0);
  plot.onpointermove = (event) => (plot.title = formatTime(trip.clock, getPointerTime(plot, range, event)));
  return createElement("div", { className: "lane" }, createElement("span", {}, camera_name ?? "Camera"), plot);
}

function createMarker(trip, { id, kind, verdict, offset }) {
  const label = `${KIND_LABELS[kind]} at ${formatTime(trip.clock, offset)}${verdict ? `, ${verdict}` : ""}`;
  return createElement("button", {
    className: `${kind} ${verdict ?? ""}`,
    title: label,
    ariaLabel: label,
    style: { left: `${100 * getFraction({ start: 0, end: trip.duration }, offset)}%` },
    onclick: () => dispatchEvent(new CustomEvent("openincident", { detail: id })),
  });
}

function createTrip(trip) {
  const times = trip.clock && `${formatTime(trip.clock)}${trip.duration ? ` to ${formatTime(trip.clock, trip.duration)}` : ""}`;
  return createElement(
    "li",
    {},
    createElement("h3", {}, times ?? trip.name, trip.duration && createElement("span", { className: "muted" }, formatDuration(trip.duration))),
    trip.incidents.length && createElement("div", { className: "markers" }, ...trip.incidents.map((incident) => createMarker(trip, incident))),
    ...trip.lanes.map((lane) => createLane(trip, lane)),
    ...trip.unreadable.map(({ name, problem }) => createElement("p", { className: "problem" }, `${name} was not scanned: ${problem}`)),
  );
}

function createOverview(trips, tripElements) {
  const intervals = trips.flatMap((trip, index) => {
    const start = trip.day_offset;
    const button = createInterval("coverage", DAY_RANGE, { start, end: start + trip.duration, reason: formatTime(trip.clock) }, "button");
    button.onclick = () => tripElements[index].scrollIntoView({ behavior: "smooth" });
    const gaps = [...getGaps(trip.lanes.flatMap((lane) => lane.videos)), ...trip.unreadable.map(({ offset }) => ({ start: offset, end: offset }))];
    return [button, ...gaps.map((gap) => createInterval("gap", DAY_RANGE, shiftInterval(gap, start)))];
  });
  const hours = [0, 6, 12, 18, 24].map((hour) => createElement("span", {}, `${hour}:00`));
  return [createElement("div", { className: "plot" }, ...intervals), createElement("div", { className: "hours" }, ...hours)];
}

async function showDay() {
  const { vehicle, day } = Object.fromEntries(new FormData(form));
  const { trips } = await keepLatestTrips(getJson("trips", { vehicle, day }));
  const tripElements = trips.map(createTrip);
  getElement("trips").replaceChildren(...tripElements);
  getElement("day-overview").replaceChildren(...(day ? createOverview(trips, tripElements) : []));
}

export async function reloadTimeline() {
  const vehicle = form.elements.vehicle.value;
  if (!vehicle) return getElement("trips").replaceChildren(createElement("li", { className: "muted" }, "Nothing has been scanned yet."));
  const { days } = await keepLatestDays(getJson("days", { vehicle }));
  setOptions(form.elements.day, days.map((day) => (day ? [day, formatDate(`${day}T00:00`)] : ["", "Videos without a date"])));
  await showDay();
}

export function setTimelineVehicles(vehicles) {
  setOptions(form.elements.vehicle, vehicles.map((name) => [name, name]));
}

form.onchange = ({ target }) => {
  target.blur();
  return target.name === "vehicle" ? reloadTimeline() : showDay();
};
