// Saves an API response as a file. A plain link can't send the bearer token.
import { api } from "./api.js";
import { h } from "./dom.js";

const OBJECT_URL_TTL_MILLISECONDS = 60_000;

export async function downloadFile(path, query, fileName) {
  const url = URL.createObjectURL(await api.getBlob(path, query));
  h("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_TTL_MILLISECONDS);
}
