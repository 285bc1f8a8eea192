// Runs changes in the order of the key presses, and keeps the undo stack.
import { getElement } from "./dom.js";
import { showProblem } from "./notifications.js";

const undoStack = [];
let pendingActions = Promise.resolve();

export function enqueueAction(action) {
  pendingActions = pendingActions
    .then(action)
    .catch((error) => showProblem(error.message))
    .finally(() => (getElement("undo").disabled = undoStack.length === 0));
  return pendingActions;
}

export const pushUndoAction = (action) => undoStack.push(action);

export function undoLastAction() {
  return enqueueAction(async () => {
    await undoStack.at(-1)?.();
    undoStack.pop();
  });
}
