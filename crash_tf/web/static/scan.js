// The dialog that selects a directory and starts a scan.
import { pollActivity } from "./activity.js";
import { createLatestFilter, sendJson } from "./api.js";
import { createElement, getElement } from "./dom.js";

const dialog = getElement("scan-dialog");
const form = getElement("scan-form");
const errorText = getElement("scan-error");
const keepLatest = createLatestFilter();

function createDirectoryButton({ name, path }) {
  const onclick = () => showDirectory((form.elements.path.value = path));
  return createElement("button", { type: "button", title: path, onclick }, name);
}

async function showDirectory(path) {
  try {
    // POST, because a URL cannot hold a path that is not valid Unicode.
    const { parent, directories, shortcuts } = await keepLatest(sendJson("POST", "directories", { path }));
    const entries = [...(parent ? [{ name: "↑ Up one folder", path: parent }] : []), ...directories];
    getElement("shortcuts").replaceChildren(...shortcuts.map(createDirectoryButton));
    getElement("directories").replaceChildren(...entries.map((entry) => createElement("li", {}, createDirectoryButton(entry))));
    errorText.textContent = "";
  } catch (error) {
    errorText.textContent = error.message;
  }
}

export function setScanVehicles(vehicles) {
  getElement("vehicle-names").replaceChildren(...vehicles.map((name) => new Option(name, name)));
}

getElement("show-scan").onclick = () => {
  dialog.showModal();
  showDirectory(form.elements.path.value);
};
form.elements.path.onchange = ({ target }) => showDirectory(target.value);
form.onsubmit = async (event) => {
  event.preventDefault();
  try {
    await sendJson("POST", "scan", Object.fromEntries(new FormData(form)));
    dialog.close();
    pollActivity();
  } catch (error) {
    errorText.textContent = error.message;
  }
};
