// The tools and the question that every JavaScript agent here uses.

export const MODEL = "claude-sonnet-5";
export const QUESTION = "Can project P-104 pour concrete tomorrow? Check its status, the weather and the permit.";
export const CALLERS = ["direct", "code_execution_20260120"];
export const SCHEMA = { type: "object", properties: { project_id: { type: "string" } }, required: ["project_id"] };
export const TOOLS = [
  {
    name: "get_project_status",
    description: "The phase, progress and next milestone of a construction project.",
    run: () => "Foundations, 80% done. The formwork passed inspection.",
  },
  {
    name: "get_site_weather",
    description: "Tomorrow's forecast for a project's site.",
    run: () => "Dry, 14 °C, light wind.",
  },
  {
    name: "get_permit_state",
    description: "The state of a project's building permit.",
    run: () => "Approved, valid until June.",
  },
];
