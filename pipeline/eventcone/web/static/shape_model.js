// The shapes drawn for one camera, with an undo stack, persisted in sessionStorage.
// Their points are fractions of the image.

const MAX_UNDO_COUNT = 100;

export const isInImageUnits = (shape) => (shape.options.units ?? "fractions") === "fractions";

/** Returns the rules' default direction names for crossing a line to its left and to its right. */
export function getDefaultDirections({ points: [[x1, y1], [x2, y2]] }) {
  if (Math.abs(x2 - x1) >= Math.abs(y2 - y1)) return x2 > x1 ? ["up", "down"] : ["down", "up"];
  return y2 > y1 ? ["right", "left"] : ["left", "right"];
}

export const getDirections = (line) =>
  getDefaultDirections(line).map((defaultName, side) => line.options.directions?.[side]?.trim() || defaultName);

export class ShapeModel {
  /** @type {Shape[]} */
  shapes;
  /** @type {Shape | null} */
  selected = null;
  /** Of typed positions and lengths: "m", "ft" or "deg". */
  unit;
  #undoStack = [];
  #key;
  #original;

  /** `rules` are the current lines and zones. A draft under `key` that is based on other rules is discarded. */
  constructor(key, rules) {
    this.#key = `sketch ${key}`;
    const shapes = parseRules(rules);
    this.#original = JSON.stringify(shapes);
    const draft = JSON.parse(sessionStorage.getItem(this.#key));
    this.shapes = draft?.original === this.#original ? draft.shapes : shapes;
    this.unit = draft?.unit;
  }

  /** Whether nothing has been changed since the page was opened. */
  get isUntouched() {
    return !this.#undoStack.length;
  }

  /** Returns the shapes of `rules` whose names are not in use. */
  listMissingShapes(rules) {
    return parseRules(rules).filter(({ name }) => !this.shapes.some((shape) => shape.name === name));
  }

  addRules(rules) {
    this.pushUndoState();
    this.shapes.push(...this.listMissingShapes(rules));
  }

  /** Call before each change that `undo` should revert. */
  pushUndoState() {
    this.#undoStack = [...this.#undoStack, JSON.stringify(this.shapes)].slice(-MAX_UNDO_COUNT);
  }

  save() {
    sessionStorage.setItem(this.#key, JSON.stringify({ original: this.#original, shapes: this.shapes, unit: this.unit }));
  }

  undo() {
    if (this.#undoStack.length) [this.shapes, this.selected] = [JSON.parse(this.#undoStack.pop()), null];
  }

  reset() {
    this.pushUndoState();
    [this.shapes, this.selected] = [JSON.parse(this.#original), null];
  }

  /** `tool` is a kind of shape, or "arm" for a zone with that option. */
  addShape(tool, points) {
    this.pushUndoState();
    let number = 1;
    while (this.shapes.some(({ name }) => name === `${tool} ${number}`)) number++;
    const [kind, options] = tool === "arm" ? ["zone", { arm: true }] : [tool, {}];
    this.selected = { kind, name: `${tool} ${number}`, points, options };
    this.shapes.push(this.selected);
  }

  removeShape(shape) {
    this.pushUndoState();
    [this.shapes, this.selected] = [this.shapes.filter((other) => other !== shape), null];
  }

  getShapes(kind) {
    return this.shapes.filter((shape) => shape.kind === kind);
  }
}

/**
 * Returns the body for /api/drawing/rules. Input is sent as raw text, for the configuration parser to validate.
 * @param {ShapeModel} model
 */
export function toRulesRequest(model) {
  const names = model.shapes.map(({ name }) => name.trim());
  const duplicateName = names.find((name, k) => names.indexOf(name) < k);
  if (names.includes("")) throw new Error("Give every line and zone a name.");
  if (duplicateName) throw new Error(`Two shapes are named "${duplicateName}".`);
  const serializeGroup = (kind) =>
    Object.fromEntries(model.getShapes(kind).map((shape) => [shape.name.trim(), serializeOptions(shape)]));
  return { lines: serializeGroup("line"), zones: serializeGroup("zone") };
}

/** Returns the body for /api/drawing/camera, for an image of `size` [width, height]. @param {ShapeModel} model */
export function toCameraRequest(model, size) {
  const [points, lengths] = [model.getShapes("point"), model.getShapes("length")];
  const toPixels = (point) => point.map((fraction, axis) => Math.round(10 * fraction * size[axis]) / 10);
  const readText = ({ options }, name, description) => {
    if (!options[name]?.trim()) throw new Error(`Enter ${description}.`);
    return options[name].trim();
  };
  if (!model.shapes.length) throw new Error("");
  if (points.length && points.length < 4) throw new Error(`Mark at least 4 points on the ground; ${4 - points.length} to go.`);
  return {
    image_size: size,
    unit: model.unit === "ft" ? "ft" : "m",
    ground_points: points.map((shape, k) => ({
      pixel: toPixels(shape.points[0]),
      [model.unit === "deg" ? "ground_deg" : "ground_m"]: getAxisNames(model).map((name) =>
        readText(shape, name, `the position of point ${k + 1}`),
      ),
    })),
    lengths: lengths.map((shape, k) => [...shape.points.flatMap(toPixels), readText(shape, "length", `length ${k + 1}`)]),
  };
}

/** @param {ShapeModel} model */
export const getAxisNames = (model) => (model.unit === "deg" ? ["latitude", "longitude"] : ["east", "north"]);

/** @returns {Shape[]} */
const parseRules = (rules) =>
  ["line", "zone"].flatMap((kind) =>
    Object.entries(rules[`${kind}s`] ?? {}).map(([name, options]) => parseShape(kind, name, options)),
  );

/** A line stores the index of its allowed side, because the name changes when the line is rotated or renamed. */
function parseShape(kind, name, { points, ...options }) {
  /** @type {Shape} */
  const shape = { kind, name, points, options };
  if (options.one_way && isInImageUnits(shape)) {
    shape.allowed = getDirections(shape).findIndex((direction) => direction.toLowerCase() === options.one_way.toLowerCase());
    delete options.one_way;
  }
  return shape;
}

function serializeOptions(shape) {
  const options = { ...shape.options, points: shape.points };
  if (shape.kind === "line" && isInImageUnits(shape)) {
    options.directions = options.directions?.some((direction) => direction.trim()) ? getDirections(shape) : "";
    options.one_way = getDirections(shape)[shape.allowed] ?? "";
  }
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value.trim?.() !== ""));
}
