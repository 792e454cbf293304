// The Draw page: lines, zones and arms, over the recorded trajectories.

import { getJson, postJson } from "./api.js";
import { makeEl, makeSvg, setChildren } from "./dom.js";
import { EditorPage, makeNoCameraState, selectSource } from "./editor_page.js";
import { ShapeModel, toRulesRequest } from "./shape_model.js";
import { YamlPanel } from "./yaml_panel.js";

/** @type {Record<string, [string, string]>} */
const TOOLS = {
  select: ["Move", "Drag a shape or a corner. Drag the middle of a zone's edge to add a corner; Alt-click one to remove it."],
  line: ["Line", "Click its two ends, on the ground: people and cars cross it where their feet and wheels are."],
  zone: ["Zone", "Click its corners in turn, on the ground, and then the first one again."],
  arm: ["Arm", "Outline one road of a junction, both its directions. Turning movements are counted from arm to arm."],
};
const HINTS = {
  site: ["site-part.yaml", "In the site's file, put this in place of the camera's whole events: block."],
  run: [
    "drawn.yaml",
    "A whole configuration: eventcone replay DIR --config drawn.yaml, or the same with run. " +
      "It keeps the run's rules and blur_people; its other settings are not carried over.",
  ],
};

/** @param {HTMLElement} root @param {PageContext} context */
export async function renderDrawingPage(root, context) {
  const source = await selectSource("draw", context);
  if (!source) return void setChildren(root, makeNoCameraState());
  const { name } = source;
  const model = new ShapeModel(`rules ${context.site.name} ${name}`, await getJson("/api/drawing", { name }));
  if (context.signal.aborted) return;
  const yamlPanel = new YamlPanel("rules", "As YAML");
  const buildBody = () => toRulesRequest(model);
  async function fetchYaml(body) {
    const result = await postJson("/api/drawing/rules", { name }, body);
    const [file, hint] = HINTS[result.for];
    return { ...result, file, hint };
  }
  const page = new EditorPage(context, source, model, {
    tools: TOOLS,
    emptyText: "Nothing is drawn yet. Choose Line, Zone or Arm.",
    applyPath: "/api/apply/rules",
    buildBody,
    onChange: async () => {
      const result = await yamlPanel.update(buildBody, fetchYaml);
      if (result !== undefined) page.applyButton.disabled = !result;
    },
  });
  const proposalNote = makeEl("p", { class: "note proposal" });
  setChildren(root, page.makeLayout(proposalNote, yamlPanel.error, yamlPanel.node));
  page.refresh();
  page.fetchStill();

  const traffic = await getJson("/api/drawing/traffic", { name }, { signal: context.signal }).catch(() => null);
  if (!traffic || context.signal.aborted) return;
  const makePath = (points) => makeSvg("polyline", { points: points.join(" ") });
  setChildren(
    page.backdrop,
    ["vehicles", "pedestrians"].map((group) => makeSvg("g", { class: group }, traffic[group].map(makePath))),
  );
  function addProposal() {
    model.addRules(traffic.proposal);
    setChildren(proposalNote, "Proposed from the trajectories. Move, rename or remove them, then apply.");
    page.refresh();
  }
  if (!Object.keys(traffic.proposal).length) return;
  if (model.isUntouched && !model.shapes.length) addProposal();
  else if (model.listMissingShapes(traffic.proposal).length)
    setChildren(proposalNote, makeEl("button", { onclick: addProposal }, "Add the proposed shapes"));
}
