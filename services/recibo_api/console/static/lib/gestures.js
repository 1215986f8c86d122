// Discards a click if its gesture began before its control was inserted, on every page and in every dialog.
// A gesture is one press, a held key, or a series of rapid presses such as a double tap.

const MAX_PRESS_INTERVAL_MILLISECONDS = 500;
const MAX_TAP_DISTANCE_PIXELS = 48;

const insertionTimes = new WeakMap();
let gesture = null;

function recordInsertions(mutations) {
  const now = performance.now();
  for (const mutation of mutations) for (const node of mutation.addedNodes) insertionTimes.set(node, now);
}

function getInsertionTime(element) {
  let time = 0;
  for (let node = element; node; node = node.parentNode) time = Math.max(time, insertionTimes.get(node) ?? 0);
  return time;
}

const isGestureActive = (event) =>
  gesture !== null && event.timeStamp - gesture.lastEventTime < MAX_PRESS_INTERVAL_MILLISECONDS;

function recordPress(event, continuesGesture) {
  const startTime = continuesGesture ? gesture.startTime : event.timeStamp;
  gesture = { startTime, lastEventTime: event.timeStamp, x: event.clientX, y: event.clientY, key: event.key };
}

function handlePointerDown(event) {
  const distance = gesture && Math.hypot(event.clientX - gesture.x, event.clientY - gesture.y);
  recordPress(event, isGestureActive(event) && distance <= MAX_TAP_DISTANCE_PIXELS);
}

/** A second Enter in a field continues the gesture, because a new dialog focuses its first field. */
function handleKeyDown(event) {
  const isRapidPress = isGestureActive(event) && !(event.target instanceof HTMLButtonElement);
  recordPress(event, gesture?.key === event.key && (event.repeat || isRapidPress));
}

function handleRelease(event) {
  if (gesture) gesture.lastEventTime = event.timeStamp;
}

/** Links only navigate, so they are exempt. A screen reader's click has no gesture. */
function discardStaleClick(event) {
  const control = event.target.closest("button, input, label");
  if (!control || !isGestureActive(event) || getInsertionTime(control) <= gesture.startTime) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

export function installGestureGuard() {
  new MutationObserver(recordInsertions).observe(document.body, { childList: true, subtree: true });
  const listeners = {
    pointerdown: handlePointerDown,
    keydown: handleKeyDown,
    pointerup: handleRelease,
    keyup: handleRelease,
    click: discardStaleClick,
  };
  for (const [type, listener] of Object.entries(listeners)) addEventListener(type, listener, { capture: true });
}
