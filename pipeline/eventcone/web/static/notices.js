// Statements that qualify a page's figures.

import { makeEl } from "./dom.js";

export function makeQualityPanel({ verdict, reasons, text }) {
  const heading = makeEl("b", { class: "verdict" }, `Quality: ${verdict}`);
  const items = reasons.map((reason) => makeEl("li", {}, reason));
  return makeEl(
    "div",
    { class: `panel quality ${verdict}` },
    makeEl("p", {}, heading, makeEl("span", { class: "note" }, text.join(" · "))),
    items.length > 0 && makeEl("ul", {}, items),
  );
}

/** @param {Site} site */
export function makeRecountNotice(site) {
  const text = site.is_recount_stale
    ? "The log has changed since the last recount, so these are its original results. "
    : site.recount && `These are the results of the recount in ${site.recount}; the original ones are kept. `;
  const link = makeEl("a", { href: "#draw" }, site.is_recount_stale ? "Apply again" : "Change or undo it");
  return text && makeEl("p", { class: "note recount" }, text, !site.read_only && link);
}
