// Repeats a read that failed because of an outage.

export const RETRY_DELAY_MILLISECONDS = 2000;

/** The status 0 means that no response arrived. */
export const isTransientError = (error) => error.status === 0 || error.status === 429 || error.status >= 500;

/**
 * Returns the result of `load`, and calls it again after each transient error until `signal` is aborted.
 * Use it for data that a page reads once. `live` repeats its own reads.
 */
export async function loadWithRetry(signal, load, onTransientError = () => {}) {
  while (true) {
    try {
      return await load();
    } catch (error) {
      if (!isTransientError(error) || signal.aborted) throw error;
      onTransientError(error);
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MILLISECONDS));
      if (signal.aborted) throw error;
    }
  }
}
