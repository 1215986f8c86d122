// Signing in, with the issuer or with a token.
import { session } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { beginSignIn, oidcSettings } from "../lib/oidc.js";
import { loadWithRetry } from "../lib/retry.js";
import { brand } from "../parts/shell.js";
import { button, code, guarded, labelled, problemBox, submit } from "../parts/widgets.js";

export function signInPage(message, enter, signal) {
  const problem = problemBox();
  const guard = guarded(problem);
  const token = h("input", { type: "password", autocomplete: "off", required: true });
  const [single, send] = [h("div", { class: "stack" }), submit("Sign in")];
  const onsubmit = guard(async () => {
    if (!/^[!-~]+$/.test(token.value.trim()))
      throw new Error("A token has no spaces or special letters. Paste it again.");
    session.keep({ token: token.value.trim() });
    await enter();
  });

  function offer(settings) {
    if (!settings) return;
    send.className = "";
    fill(
      single,
      button(
        "Continue with single sign-on",
        guard(() => beginSignIn(settings)),
        "primary",
      ),
      h("p", { class: "or" }, "or"),
    );
  }

  const outage = problemBox();
  outage.element.role = "status";
  loadWithRetry(signal, oidcSettings, (error) => outage.show(`${error.message} Trying again.`))
    .then(offer, () => {})
    .then(outage.clear);
  if (message) problem.show(message);
  const hint = h(
    "small",
    {},
    code("recibo dev"),
    " prints a link that signs you in, and ",
    code("recibo token"),
    " makes a token.",
  );
  const form = h(
    "form",
    { class: "card stack", onsubmit },
    h("h1", {}, "Sign in"),
    problem.element,
    outage.element,
    single,
    labelled("Token", token),
    send,
    hint,
  );
  return h("main", { class: "sign-in" }, brand(), form);
}
