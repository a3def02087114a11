// Stores no-op jobs, and then runs them with Graphile Worker's batching: node THIS_FILE DATABASE_URL COUNT
const { appendFileSync } = require("node:fs");
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const [connectionString, count] = process.argv.slice(2);
const logger = new Logger(() => () => {});

function noop({ number }) {
  if (number % 500 === 0) appendFileSync(process.env.NOTES, `${Date.now() / 1000}\n`);
}

async function main() {
  const utils = await makeWorkerUtils({ connectionString, logger });
  await utils.migrate();
  await utils.addJobs(Array.from({ length: Number(count) }, (_, n) => ({ identifier: "noop", payload: { number: n + 1 } })));
  await utils.withPgClient((client) => client.query("analyze"));
  await utils.release();
  const worker = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
  await run({ connectionString, logger, concurrency: 24, taskList: { noop }, preset: { worker } });
}

main();
