// The bar on top of every page.
import { session } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { listPermittedSections } from "../lib/sections.js";
import { button, muted } from "./widgets.js";

export const brand = () => h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Recibo");

export function shell(signOut) {
  const links = listPermittedSections().map((name) => h("a", { href: `#/${name.toLowerCase()}` }, name));
  const main = h("main", { tabindex: -1 });
  const { name, display_name, roles, workspace } = session.caller;
  const held = roles.includes("*") ? "all roles" : roles.join(", ") || "no role";
  const bar = h(
    "header",
    { class: "bar" },
    button("Skip to the content", () => main.focus(), "skip"),
    brand(),
    h("bdi", { class: "workspace", title: "Workspace" }, workspace),
    h("nav", { "aria-label": "Sections" }, links),
    h("span", { class: "caller" }, h("bdi", {}, display_name ?? name), " ", muted(held)),
    button("Sign out", signOut, "quiet"),
  );
  return {
    element: h("div", {}, bar, main),
    show(section, page, takeFocus) {
      document.title = `${section} · ${workspace} · Recibo`;
      for (const link of links) link.ariaCurrent = link.textContent === section ? "page" : null;
      // `scrollIntoView` would also move the starting point of Tab past the skip link.
      const link = links.find(({ ariaCurrent }) => ariaCurrent);
      if (link) link.parentElement.scrollLeft = link.offsetLeft + link.offsetWidth - 0.8 * innerWidth;
      fill(main, page);
      scrollTo(0, 0);
      if (takeFocus) main.focus({ preventScroll: true });
    },
  };
}
