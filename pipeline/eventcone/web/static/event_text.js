// The text of an event, as cards, lists and the dialog show it.

import { makeEl } from "./dom.js";

/** @param {LogEvent} event */
export const getLevelClass = (event) => event.level || { outage: "severe", restored: "good" }[event.type] || "";

/** @param {LogEvent} event */
export const formatSubject = (event) =>
  [`${event.subclass || event.class}${event.track == null ? "" : ` #${event.track}`}`, event.zone, event.direction]
    .filter(Boolean)
    .join(" · ");

/** Formats the ISO 8601 `time` without its fraction and offset. @param {string} time */
export const formatDateTime = (time) => time.slice(0, 19).replace("T", " ");

/** @param {LogEvent} event */
export const makeHeading = (event) =>
  makeEl(
    "h3",
    {},
    event.text.title,
    event.review && makeEl("span", { class: `pill ${event.review === "rejected" ? "severe" : "good"}` }, event.review),
    event.level && makeEl("span", { class: "level" }, event.level),
  );
