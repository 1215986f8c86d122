// Keeps a view up to date, for as long as it is on the screen.
import { isTransientError, RETRY_DELAY_MILLISECONDS } from "./retry.js";

/**
 * Shows what `load` returns, again and again. An answer that a later request has overtaken is dropped, and a slow one
 * lengthens the pause. Returns a function that loads at once.
 */
export function live({ signal, load, show, problem, seconds = () => 2 }) {
  let timer;
  let latest = 0;

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const wanted = () => turn === latest && !signal.aborted;
    const began = performance.now();
    let retryDelay = null;
    try {
      const data = await load();
      if (!wanted()) return;
      show(data);
      problem.clear();
    } catch (error) {
      if (!wanted()) return;
      if (isTransientError(error)) retryDelay = RETRY_DELAY_MILLISECONDS;
      problem.show(retryDelay ? `${error.message} Trying again.` : error.message);
    }
    const pause = Math.max(seconds() * 1000, Math.min(5 * (performance.now() - began), 15_000));
    timer = setTimeout(() => document.hidden || refresh(), retryDelay ?? pause);
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  queueMicrotask(refresh);
  return refresh;
}
