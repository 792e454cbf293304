// The Calibrate page: ground points or known lengths, the fitted grid, and what the fit does to speeds.

import { postJson } from "./api.js";
import { makeDetailList, makeEl, makeField, makeSelect, makeSvg, makeTable, setChildren } from "./dom.js";
import { EditorPage, makeNoCameraState, selectSource } from "./editor_page.js";
import { ShapeModel, toCameraRequest } from "./shape_model.js";
import { YamlPanel } from "./yaml_panel.js";

/** @type {Record<string, [string, string]>} */
const TOOLS = {
  select: ["Move", "Drag a point or the end of a length."],
  length: [
    "Known length",
    "Click both ends of something flat on the ground, such as a lane marking. For speeds, measure along the road.",
  ],
  point: [
    "Ground point",
    "Click 6 or more marks spread over flat ground, near and far, and type their positions, as on a map.",
  ],
};
const UNITS = [
  ["m", "Metres"],
  ["ft", "Feet"],
  ["deg", "Latitude and longitude; lengths in metres"],
];
const ADVICE = "Give this file as --camera, or as the camera's file in a site.";

/** @param {HTMLElement} root @param {PageContext} context */
export async function renderCalibrationPage(root, context) {
  const { site } = context;
  const source = await selectSource("calibrate", context);
  if (!source) return void setChildren(root, makeNoCameraState());
  if (context.signal.aborted) return;
  const model = new ShapeModel(`camera ${site.name} ${source.name}`, {});
  model.unit ??= site.units.length[0];
  const [yamlPanel, result] = [new YamlPanel("camera", "As a camera file"), makeEl("div", { class: "fit" })];
  const buildBody = () => toCameraRequest(model, [page.still.naturalWidth, page.still.naturalHeight]);
  const fetchFit = async (body) => ({
    ...(await postJson("/api/drawing/camera", { name: source.name }, body)),
    file: "camera.yaml",
    hint: ADVICE,
  });
  let fit = null;

  async function onChange() {
    const updated = page.still.naturalWidth ? await yamlPanel.update(buildBody, fetchFit) : null;
    if (updated !== undefined) fit = updated;
    page.applyButton.disabled = !fit;
    setChildren(result, fit && describeFit(site, fit));
    setChildren(
      page.backdrop,
      fit?.speed_area && makeSvg("polygon", { class: "speed-area", points: fit.speed_area.join(" ") }),
      fit && makeSvg("image", { class: "grid", href: fit.grid, width: 1, height: 1, preserveAspectRatio: "none" }),
    );
    for (const [k, node] of page.list.querySelectorAll("output").entries()) {
      const residual = fit?.residuals_px[k];
      setChildren(node, residual != null && `${residual.toFixed(1)} px off`);
    }
  }
  const emptyText = "Nothing is measured yet. Choose Known length or Ground point.";
  const page = new EditorPage(context, source, model, {
    tools: TOOLS,
    emptyText,
    applyPath: "/api/apply/camera",
    buildBody,
    onChange,
  });
  function onchange(change) {
    model.unit = change.target.value;
    page.refresh();
  }
  const unitField = makeField("Typed in", makeSelect({ name: "unit", onchange }, UNITS, model.unit));
  setChildren(root, page.makeLayout(unitField, [yamlPanel.error, result], yamlPanel.node));
  page.refresh();
  await page.fetchStill();
}

/** @param {Site} site */
function describeFit(site, { camera, warnings, grid_step, speeds_before: before, speeds_after: after }) {
  const [symbol, factor] = site.units.speed;
  const formatSpeeds = (name) => [before, after].map((speeds) => (speeds ? (speeds[name] * factor).toFixed(1) : "unknown"));
  const rows = [
    [`Mean, ${symbol}`, ...formatSpeeds("mean_mps")],
    [`85th percentile, ${symbol}`, ...formatSpeeds("p85_mps")],
  ];
  return [
    warnings.length > 0 &&
      makeEl(
        "ul",
        { class: "warnings" },
        warnings.map((text) => makeEl("li", {}, text)),
      ),
    (before || after) && makeTable(["Speeds", "Now", "With this fit"], rows, 1),
    makeDetailList([["grid", grid_step]]),
    makeEl(
      "p",
      { class: "note" },
      `${camera.join(" · ").replaceAll(", given", "")}. The grid should lie on the ground. Speeds are measured in the green area.`,
    ),
  ];
}
