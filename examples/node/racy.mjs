// Four handlers that are correct for one request at a time. fixed.mjs has their fixes.
import { pool, runTransaction } from "./database.mjs";

// Write skew: two requests each see room for their own refund.
export function issueRefund({ id, amount }) {
  return runTransaction(async (client) => {
    const order = await client.query("SELECT paid FROM orders WHERE id = $1", [id]);
    const refunded = await client.query(
      "SELECT coalesce(sum(amount), 0)::int AS total FROM refunds WHERE order_id = $1",
      [id],
    );
    if (refunded.rows[0].total + amount > order.rows[0].paid) return 409;
    await client.query("INSERT INTO refunds (order_id, amount) VALUES ($1, $2)", [id, amount]);
    return 201;
  });
}

// Lost update: the new stock is computed from a stale read.
export async function buyProduct({ id }) {
  const { rows } = await pool.query("SELECT stock FROM products WHERE id = $1", [id]);
  if (rows[0].stock < 1) return 409;
  await pool.query("UPDATE products SET stock = $2 WHERE id = $1", [id, rows[0].stock - 1]);
  return 201;
}

// Check, then insert: the second request violates the unique constraint and gets a 500.
export async function createUser({ email }) {
  const existing = await pool.query("SELECT FROM users WHERE email = $1", [email]);
  if (existing.rowCount) return 409;
  await pool.query("INSERT INTO users (email) VALUES ($1)", [email]);
  return 201;
}

// Deadlock: opposite transfers lock the two wallets in opposite orders.
export function transferFunds({ from, to, amount }) {
  return runTransaction(async (client) => {
    await client.query("UPDATE wallets SET balance = balance - $2 WHERE id = $1", [from, amount]);
    await client.query("UPDATE wallets SET balance = balance + $2 WHERE id = $1", [to, amount]);
    return 201;
  });
}
