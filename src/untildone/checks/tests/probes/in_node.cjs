// Runs inside the project's own Node. Preloaded, it has Jest and Vitest write their JSON report.
// As a reporter of `node --test`, it writes one line for each test.
"use strict";
const fs = require("fs");
const path = require("path");

const plan = JSON.parse(fs.readFileSync(path.join(__dirname, "node.json"), "utf8"));
const out = (name) => path.join(__dirname, "out", name);
const relative = (file) => path.relative(process.env.UNTILDONE_ROOT, file.replace(/^file:\/\//, ""));
const runner = /[/](jest|vitest)(\.m?js)?$/.exec(process.argv[1] || "")?.[1];
const given = (...flags) => process.argv.some((word) => flags.includes(word.split("=")[0]));

// A runner that a test starts is that test's business.
if (runner && !process.env.UNTILDONE_INSIDE && require("worker_threads").isMainThread) {
  process.env.UNTILDONE_INSIDE = "1";
  const report = out(`${runner}-${process.hrtime.bigint()}`);
  fs.writeFileSync(report, "");
  const flags =
    runner === "jest"
      ? ["--json", `--outputFile=${report}`]
      : ["--reporter=default", "--reporter=json", `--outputFile.json=${report}`];
  if (plan.names && !given("-t", "--testNamePattern")) flags.push(`--testNamePattern=${plan.names}`);
  if (plan.reorder && runner === "vitest") flags.push("--sequence.shuffle");
  if (plan.reorder && runner === "jest" && jestCanShuffle()) flags.push("--randomize");
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
}

// `node --test` gives each file a process of its own.
if (process.env.NODE_TEST_CONTEXT && plan.files && process.argv[1] && !process.env.UNTILDONE_FILE) {
  process.env.UNTILDONE_FILE = "1";
  if (!plan.files.includes(relative(process.argv[1]))) process.exit(0);
}

function jestCanShuffle() {
  const manifest = path.join(fs.realpathSync(process.argv[1]), "../../package.json");
  const [major, minor] = fs.existsSync(manifest) ? require(manifest).version.split(".") : [];
  return major > 29 || (major === "29" && minor >= 5);
}

module.exports = async function* report(events) {
  const line = (record) => JSON.stringify(record).replace(/\\ud/g, "\\u0d") + "\n";
  const open = [];
  const seen = new Map();
  const printed = new Map();
  yield line({ begin: "node --test" });
  for await (const { type, data } of events) {
    if (type === "test:start") open.splice(data.nesting, open.length, data.name);
    if (type === "test:stderr") printed.set(relative(data.file), (printed.get(relative(data.file)) || "") + data.message);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const file = relative(data.file || data.name);
    const group = data.nesting === 0 && relative(path.resolve(data.name)) === file;
    const error = data.details.error;
    if (error?.failureType === "subtestsFailed" && data.details.type === "suite") continue;
    if (type === "test:pass" && (group || data.details.type === "suite")) continue;
    let test = group ? file : `${file}::${[...open.slice(0, data.nesting), data.name].join(" > ")}`;
    seen.set(test, (seen.get(test) || 0) + 1);
    if (seen.get(test) > 1) test += ` #${seen.get(test)}`;
    const skipped = data.skip !== undefined || data.todo !== undefined;
    const status = skipped ? "skipped" : type === "test:pass" ? "passed" : "failed";
    const message = (group && printed.get(file)) || String(error?.cause?.stack || error?.message || "");
    yield line({ test, status, message, file, group: group || data.details.type === "suite" });
  }
  yield line({ end: true });
};
