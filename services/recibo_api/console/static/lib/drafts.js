// What someone has typed into a form outlasts its redrawing, a reload and a new sign-in.
import { session } from "./api.js";

const keyOf = (id) => `draft ${session.caller.name} ${id}`;

/** Puts back what was typed, and keeps what is typed from now on. */
export function keepDraft(form, id) {
  const key = keyOf(id);
  const typed = new Map(JSON.parse(sessionStorage.getItem(key)));
  const given = new Map([...form.querySelectorAll("[data-draft]")].map((control) => [control, control.value]));
  for (const [control, value] of given) {
    const draft = typed.get(control.dataset.draft);
    // What was typed over another value would undo someone else's edit.
    if (draft?.over === value) control.value = draft.text;
  }
  form.addEventListener("input", ({ target }) => {
    typed.set(target.dataset.draft, { over: given.get(target), text: target.value });
    try {
      sessionStorage.setItem(key, JSON.stringify([...typed]));
    } catch {
      // Too large to store. It is still in the form.
    }
  });
}

/** Hands what was typed to another form, unless that has a draft of its own. */
export function passDraft(from, to) {
  const typed = sessionStorage.getItem(keyOf(from));
  sessionStorage.removeItem(keyOf(from));
  if (typed && !sessionStorage.getItem(keyOf(to))) sessionStorage.setItem(keyOf(to), typed);
}

export const dropDraft = (id) => sessionStorage.removeItem(keyOf(id));
