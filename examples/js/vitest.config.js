import { defineConfig } from "vitest/config";

export default defineConfig({ test: { include: ["vitest/*.test.*"], globalSetup: "vitest/setup.js" } });
