// The evidence that a flow attaches to an effect. It is only ever text, because a model may have written it.
import { h } from "../lib/dom.js";
import { valueView } from "./value.js";
import { block } from "./widgets.js";

/** Longer evidence is collapsed, because the decision buttons are below it. */
const INITIAL_LIMITS = { rows: 12, characters: 1000 };

export const renderEvidence = ({ evidence }) =>
  evidence !== null &&
  block("Evidence from the flow", h("div", { class: "evidence" }, valueView(evidence, INITIAL_LIMITS)));
