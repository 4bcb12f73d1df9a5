// Each request writes, responds, and starts timers, of which some write.
import { mkdirSync } from "node:fs";
import { createServer } from "node:http";
import { setInterval as iterateTicks, setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { cleanUpLater, repeatJob, scheduleJob } from "./node_modules/timer_library.mjs";

const pool = new pg.Pool();
const [cache, jobs] = [new Map(), []];
const insertLateRow = () => pool.query("INSERT INTO late_writes DEFAULT VALUES");

async function insertRowAfterTwoDelays() {
  const deadline = performance.now() + 200_000;
  await sleep(100_000);
  for await (const _ of iterateTicks(100_000)) break;
  if (performance.now() >= deadline) await insertLateRow();
}

function startTimers() {
  const deadline = Date.now() + 90_000;
  setTimeout(async () => {
    await sleep(1);
    if (new Date() >= deadline) await insertLateRow();
  }, 90_000);
  insertRowAfterTwoDelays();

  cache.set("key", true);
  setTimeout(() => cache.delete("key"), 60_000);
  clearTimeout(setTimeout(insertLateRow, 2000));
}

function queueJobs() {
  jobs.push(insertLateRow);
  scheduleJob(insertLateRow);
  cleanUpLater(insertLateRow);
}

repeatJob(() => jobs.shift()?.());
repeatJob(() => pool.query("DELETE FROM requests"));
setInterval(() => pool.query("DELETE FROM late_writes"), 60_000);
setInterval(() => mkdirSync("daily_job_output"), 86_400_000);
createServer(async (request, response) => {
  await pool.query("INSERT INTO requests DEFAULT VALUES");
  response.end();
  if (request.url === "/background") queueJobs();
  else startTimers();
}).listen(process.env.PORT, "127.0.0.1");
