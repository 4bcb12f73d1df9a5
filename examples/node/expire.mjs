// A scheduled job, which runs beside the server.
import { pool } from "./database.mjs";

await pool.query("UPDATE coupons SET state = 'expired' WHERE state = 'open'");
await pool.end();
