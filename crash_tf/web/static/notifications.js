// Status messages, which expire, and problems, which stay until they are closed.
import { createElement, getElement } from "./dom.js";

const MESSAGE_TIMEOUT_MS = 5000;
const container = getElement("notifications");
let currentMessage;

export function showMessage(text, ...buttons) {
  currentMessage?.remove();
  const message = (currentMessage = createElement("div", {}, text, ...buttons));
  container.append(message);
  setTimeout(() => message.remove(), MESSAGE_TIMEOUT_MS);
}

export function showProblem(text) {
  if ([...container.children].some((element) => element.firstChild.data === text)) return;
  const closeButton = createElement("button", { onclick: () => problem.remove() }, "Close");
  const problem = createElement("div", { className: "problem", role: "alert" }, text, closeButton);
  container.append(problem);
}
