// Requests to the server. URLs are relative, so each one starts with the access token in the page's path.
import { getElement } from "./dom.js";

export class RequestError extends Error {}

async function sendRequest(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch {
    response = null;
  }
  // A restarted server on the same port has another token and answers 403.
  const isConnected = response !== null && response.status !== 403;
  getElement("connection-error").hidden = isConnected;
  if (!isConnected) throw new RequestError("crash-tf is not running.");
  const body = await response.json();
  if (!response.ok) throw new RequestError(body.error);
  return body;
}

/** Parameters whose value is "", null or undefined are omitted. */
export function getJson(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));
  return sendRequest(`api/${path}?${query}`);
}

export function sendJson(method, path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  // keepalive completes the request if the tab is closed.
  return sendRequest(`api/${path}`, { method, headers, body: JSON.stringify(body), keepalive: true });
}

/** Returns a function that wraps promises: only the most recently wrapped promise ever settles. */
export function createLatestFilter() {
  let latest;
  return (promise) => {
    latest = promise;
    return new Promise((resolve, reject) => {
      promise.then((value) => latest === promise && resolve(value), (error) => latest === promise && reject(error));
    });
  };
}
