// The SVG layer over the still image: renders a ShapeModel and edits it on pointer events.

import { makeSvg, setChildren } from "./dom.js";
import { getDirections, isInImageUnits } from "./shape_model.js";

/** A click within this distance hits a vertex, and a shorter pointer movement is not a drag. */
const HIT_RADIUS_PX = 10;
const ARROW_PX = 30;
const VERTEX_COUNTS = { point: 1, line: 2, length: 2 };

const clampFraction = (fraction) => Math.round(Math.min(Math.max(fraction, 0), 1) * 1e4) / 1e4;

export class ShapeEditor {
  node = makeSvg("svg", { class: "editor" });
  tool = "select";
  /** The vertices of the line or zone that is being drawn. */
  pendingPoints = [];
  #model;
  #onChange;
  #pointer = null;
  #drag = null;

  /** `onChange(added)` is called at the end of each click or drag that edits `model`. */
  constructor(model, onChange) {
    [this.#model, this.#onChange] = [model, onChange];
    this.node.addEventListener("pointerdown", (event) => event.button === 0 && this.#handlePointerDown(event));
    this.node.addEventListener("mousedown", (event) => event.preventDefault()); // Keeps the focus in a new shape's name field.
    this.node.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    this.node.addEventListener("pointerup", (event) => this.#handlePointerUp(event));
    this.node.addEventListener("pointercancel", () => (this.#drag = null));
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  /** Only zones and arms have three pending vertices. */
  get canFinishZone() {
    return this.pendingPoints.length >= 3;
  }

  finishZone() {
    if (this.canFinishZone) this.#addShape();
  }

  #addShape() {
    this.#model.addShape(this.tool, this.pendingPoints);
    this.pendingPoints = [];
    if (this.tool !== "point") this.tool = "select";
    this.#onChange(true);
  }

  #getPosition(event) {
    const { left, top, width, height } = this.node.getBoundingClientRect();
    return [clampFraction((event.clientX - left) / width), clampFraction((event.clientY - top) / height)];
  }

  #toPixels([x, y]) {
    const { width, height } = this.node.getBoundingClientRect();
    return [x * width, y * height];
  }

  #isNear(a, b) {
    return Math.hypot(...this.#toPixels([a[0] - b[0], a[1] - b[1]])) < HIT_RADIUS_PX;
  }

  #handlePointerDown(event) {
    /** @type {HTMLElement} */ (document.activeElement)?.blur();
    this.node.setPointerCapture(event.pointerId);
    const [position, model] = [this.#getPosition(event), this.#model];
    const shape = model.shapes[event.target.closest("[data-shape]")?.dataset.shape];
    if (this.tool === "select" || (this.tool === "point" && shape?.kind === "point")) {
      model.selected = shape ?? null;
      const { corner, edge } = event.target.dataset;
      if (edge || (corner && event.altKey && shape.points.length > 3)) {
        model.pushUndoState();
        shape.points.splice(Number(edge ?? corner), ...(edge ? [0, position] : [1]));
      }
      this.#drag = shape &&
        !event.altKey && {
          shape,
          from: position,
          corner: edge ?? corner,
          points: shape.points,
          hasCheckpoint: Boolean(edge),
        };
    } else if (
      this.canFinishZone &&
      [this.pendingPoints[0], this.pendingPoints.at(-1)].some((point) => this.#isNear(point, position))
    ) {
      return this.finishZone();
    } else if (!this.pendingPoints.some((point) => this.#isNear(point, position))) {
      this.pendingPoints.push(position);
      if (this.pendingPoints.length === VERTEX_COUNTS[this.tool]) return this.#addShape();
    }
    this.#pointer = position;
    this.#onChange(false);
  }

  #handlePointerMove(event) {
    const [position, drag] = [this.#getPosition(event), this.#drag];
    this.#pointer = position;
    if (drag) {
      if (!drag.hasCheckpoint && position.every((fraction, axis) => Math.abs(fraction - drag.from[axis]) < 0.002)) return;
      if (!drag.hasCheckpoint) this.#model.pushUndoState();
      drag.hasCheckpoint = true;
      const isMoved = (k) => drag.corner === undefined || k === Number(drag.corner);
      const offset = position.map((fraction, axis) => {
        const fractions = drag.points.filter((_, k) => isMoved(k)).map((point) => point[axis]);
        return Math.min(Math.max(fraction - drag.from[axis], -Math.min(...fractions)), 1 - Math.max(...fractions));
      });
      drag.shape.points = drag.points.map((point, k) =>
        isMoved(k) ? point.map((fraction, axis) => clampFraction(fraction + offset[axis])) : point,
      );
    }
    if (drag || this.pendingPoints.length) this.draw();
  }

  /** A line can be made by one drag as well as by two clicks. */
  #handlePointerUp(event) {
    const [position, wasDragged] = [this.#getPosition(event), this.#drag?.hasCheckpoint];
    this.#drag = null;
    if (wasDragged) this.#onChange(false);
    if (VERTEX_COUNTS[this.tool] === 2 && this.pendingPoints.length === 1 && !this.#isNear(this.pendingPoints[0], position)) {
      this.pendingPoints.push(position);
      this.#addShape();
    }
  }

  draw() {
    const { shapes, selected } = this.#model;
    const orderedShapes = ["zone", "line", "length", "point"]
      .flatMap((kind) => this.#model.getShapes(kind))
      .filter(isInImageUnits);
    const groups = orderedShapes.map((shape) => {
      const attributes = {
        class: `shape ${shape.kind} ${shape.options.arm ? "arm" : ""} ${shape === selected ? "selected" : ""}`,
        "data-shape": shapes.indexOf(shape),
      };
      return makeSvg("g", attributes, this.#makeShapeNodes(shape, shape === selected));
    });
    const vertices = this.pendingPoints.map((point) => this.#toPixels(point));
    const previewLine =
      vertices.length > 0 && makeSvg("polyline", { points: [...vertices, this.#toPixels(this.#pointer)].join(" ") });
    setChildren(
      this.node,
      groups,
      makeSvg(
        "g",
        { class: `shape pending ${this.tool}` },
        previewLine,
        vertices.map((position) => makeHandle(position)),
      ),
    );
    this.node.dataset.tool = this.tool;
  }

  #makeShapeNodes(shape, selected) {
    const vertices = shape.points.map((point) => this.#toPixels(point));
    const handles = vertices.map((position, k) => makeHandle(position, { "data-corner": k }));
    const [x, y] = vertices.reduce((top, position) => (position[1] < top[1] ? position : top));
    const title = ["point", "length"].includes(shape.kind)
      ? String(this.#model.getShapes(shape.kind).indexOf(shape) + 1)
      : shape.name;
    const label = makeSvg(
      "text",
      { x, y: y < 32 ? y + 26 : y - 14, class: "title" },
      title.length > 28 ? `${title.slice(0, 27)}…` : title,
    );
    if (shape.kind === "point") return [makeSvg("path", { d: `M${x - 13},${y}h26M${x},${y - 13}v26` }), handles, label];
    const outline = [
      makeSvg("polygon", { points: vertices.join(" "), class: "hit-area" }),
      makeSvg("polygon", { points: vertices.join(" ") }),
    ];
    if (shape.kind !== "zone") return [outline, shape.kind === "line" && makeArrows(shape, vertices), handles, label];
    const midpoints = vertices.map((position, k) =>
      makeHandle(computeMidpoint(vertices.at(k - 1), position), { "data-edge": k, class: "middle" }),
    );
    return [outline, selected && midpoints, handles, label];
  }
}

const computeMidpoint = ([x1, y1], [x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];

const makeHandle = (/** @type {number[]} */ [cx, cy], attributes = {}) => makeSvg("circle", { cx, cy, r: 6, ...attributes });

/** Returns the arrows for crossing `line` to its left and to its right. */
function makeArrows(line, [from, to]) {
  const [x, y] = computeMidpoint(from, to);
  const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
  return getDirections(line).map((name, side) => {
    const arrowAngle = angle + (side ? 1 : -1) * (Math.PI / 2);
    const [dx, dy] = [Math.cos(arrowAngle), Math.sin(arrowAngle)];
    const transform = `translate(${x} ${y}) rotate(${(arrowAngle * 180) / Math.PI})`;
    const anchor = Math.abs(dx) < 0.5 ? "middle" : dx > 0 ? "start" : "end";
    return makeSvg(
      "g",
      { class: `direction ${line.allowed === 1 - side ? "wrong" : ""}` },
      makeSvg("path", { d: `M4,0H${ARROW_PX}m-7,-5l7,5l-7,5`, transform }),
      makeSvg("text", { x: x + dx * (ARROW_PX + 8), y: y + dy * (ARROW_PX + 11) + 4, "text-anchor": anchor }, name),
    );
  });
}
