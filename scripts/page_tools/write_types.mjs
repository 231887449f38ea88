// Writes the page's types for details.json from its JSON Schema, so that the page is checked against the real format.

import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const [schemaPath, typesPath] = process.argv.slice(2);
const { $defs } = JSON.parse(readFileSync(schemaPath, "utf8"), (_, value) => {
  // mapper writes every field, even one that has a default.
  if (value?.type === "object" && value.properties) return { ...value, required: Object.keys(value.properties) };
  return value?.prefixItems ? { type: "array", items: value.prefixItems[0] } : value;
});
writeFileSync(typesPath, await compile({ ...$defs.Details, $defs }, "Details", { format: false, ignoreMinAndMaxItems: true }));
