// The option form of each shape.

import { makeEl, makeField, makeSelect } from "./dom.js";
import { getAxisNames, getDefaultDirections, getDirections, isInImageUnits } from "./shape_model.js";

/** `handlers` has onInput(), onSelect(shape) and onRemove(shape). Only the selected line or zone is expanded. */
export function createShapeForm(shape, model, handlers) {
  const { kind, options } = shape;
  const makeInput = (attributes, value, setValue) =>
    makeEl("input", {
      ...attributes,
      value,
      autocomplete: "off",
      oninput: (event) => [setValue(event.target.value), handlers.onInput()],
    });
  const makeOptionInput = (name, attributes) =>
    makeInput({ name, ...attributes }, [options[name] ?? ""].flat().join(", "), (text) => (options[name] = text));
  const makeNumberInput = (name, placeholder) => makeOptionInput(name, { inputmode: "decimal", placeholder });
  const removeButton = makeEl(
    "button",
    { class: "secondary", title: "Remove", "aria-label": "Remove", onclick: () => handlers.onRemove(shape) },
    "✕",
  );
  const attributes = {
    class: `item ${kind} ${options.arm ? "arm" : ""} ${shape === model.selected ? "selected" : ""}`,
    onfocusin: () => handlers.onSelect(shape),
  };
  if (kind === "point" || kind === "length") {
    const unit = model.unit === "deg" && kind === "length" ? "m" : model.unit;
    const makeMeasureInput = (name) =>
      makeOptionInput(name, { placeholder: `${name}, ${unit}`, "aria-label": `${name}, ${unit}` });
    const row = [
      makeEl("i", {}, model.getShapes(kind).indexOf(shape) + 1),
      (kind === "point" ? getAxisNames(model) : ["length"]).map(makeMeasureInput),
      kind === "point" && makeEl("output", { class: "note" }),
      removeButton,
    ];
    return makeEl("li", attributes, makeEl("div", { class: "row" }, row));
  }

  function makeLineFields() {
    function onchange(event) {
      shape.allowed = event.target.value === "" ? null : Number(event.target.value);
      handlers.onInput();
    }
    const getChoices = () => getDirections(shape).map((direction, side) => [String(side), `Only ${direction}`]);
    const allowed = makeSelect({ name: "one_way", onchange }, [["", "Both ways"], ...getChoices()], String(shape.allowed));
    const makeDirectionInput = (placeholder, side) =>
      makeInput({ name: `direction_${side}`, placeholder, maxlength: 200 }, options.directions?.[side], (text) => {
        options.directions = (options.directions ?? ["", ""]).with(side, text);
        for (const [value, label] of getChoices()) allowed.options[Number(value) + 1].text = label;
      });
    return [
      getDefaultDirections(shape).map((defaultName, side) =>
        makeField(`Name for going ${defaultName}`, makeDirectionInput(defaultName, side)),
      ),
      makeField("Allowed", allowed),
    ];
  }
  const makeZoneFields = () => [
    makeField("Loitering after, s", makeNumberInput("loiter_s", "never")),
    makeField("Speed limit, km/h", makeNumberInput("speed_limit_kmh", "none")),
    makeEl(
      "label",
      { class: "check" },
      makeEl("input", { type: "checkbox", name: "arm", checked: options.arm ?? false, onchange: setArm }),
      "An arm of a junction",
    ),
  ];
  function setArm(event) {
    options.arm = event.target.checked;
    handlers.onInput();
  }
  const nameInput = makeInput(
    { name: "name", maxlength: 200, "aria-label": `Name of the ${kind}` },
    shape.name,
    (text) => (shape.name = text),
  );
  const fields = isInImageUnits(shape)
    ? [
        kind === "line" ? makeLineFields() : makeZoneFields(),
        makeField("Classes", makeOptionInput("classes", { placeholder: "all" })),
      ]
    : makeEl("p", { class: "note" }, "Given in metres, so it is kept but not drawn.");
  return makeEl(
    "li",
    attributes,
    makeEl("div", { class: "row" }, makeEl("i", { title: kind }), nameInput, removeButton),
    makeEl("div", { class: "shape-options" }, fields),
  );
}
