// The handlers of racy.mjs, each with its fix.
import { pool, runTransaction } from "./database.mjs";

// The lock on the order makes its refunds run one at a time.
export function issueRefund({ id, amount }) {
  return runTransaction(async (client) => {
    const order = await client.query("SELECT paid FROM orders WHERE id = $1 FOR UPDATE", [id]);
    const { rowCount } = await client.query(
      `INSERT INTO refunds (order_id, amount) SELECT $1, $2
       WHERE (SELECT coalesce(sum(amount), 0) FROM refunds WHERE order_id = $1) + $2::int <= $3`,
      [id, amount, order.rows[0].paid],
    );
    return rowCount ? 201 : 409;
  });
}

// One statement checks and writes.
export async function buyProduct({ id }) {
  const sql = "UPDATE products SET stock = stock - 1 WHERE id = $1 AND stock > 0";
  return (await pool.query(sql, [id])).rowCount ? 201 : 409;
}

// The unique constraint decides.
export async function createUser({ email }) {
  const sql = "INSERT INTO users (email) VALUES ($1) ON CONFLICT DO NOTHING";
  return (await pool.query(sql, [email])).rowCount ? 201 : 409;
}

// Every transfer locks its wallets in the same order.
export function transferFunds({ from, to, amount }) {
  return runTransaction(async (client) => {
    await client.query("SELECT FROM wallets WHERE id IN ($1, $2) ORDER BY id FOR UPDATE", [from, to]);
    await client.query("UPDATE wallets SET balance = balance - $2 WHERE id = $1", [from, amount]);
    await client.query("UPDATE wallets SET balance = balance + $2 WHERE id = $1", [to, amount]);
    return 201;
  });
}
