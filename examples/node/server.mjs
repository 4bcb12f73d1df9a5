// A shop whose handlers each return an HTTP status.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pool } from "./database.mjs";

const handlers = await import(process.env.FIXED ? "./fixed.mjs" : "./racy.mjs");

async function restockProduct({ id, quantity }) {
  await pool.query("UPDATE products SET stock = stock + $2 WHERE id = $1", [id, quantity]);
  return 201;
}

async function redeemCoupon({ code }) {
  const sql = "UPDATE coupons SET state = 'redeemed' WHERE code = $1 AND state = 'open'";
  return (await pool.query(sql, [code])).rowCount ? 201 : 409;
}

async function createReview({ body }) {
  await pool.query("INSERT INTO reviews (body) VALUES ($1)", [body]);
  return 201;
}

async function getOrder({ id }) {
  return (await pool.query("SELECT FROM orders WHERE id = $1", [id])).rowCount ? 200 : 404;
}

const routes = [
  ["GET", "/healthz", () => 200],
  ["GET", "/orders/:id", getOrder],
  ["POST", "/orders/:id/refunds", handlers.issueRefund],
  ["POST", "/products/:id/purchases", handlers.buyProduct],
  ["POST", "/products/:id/deliveries", restockProduct],
  ["POST", "/users", handlers.createUser],
  ["POST", "/transfers", handlers.transferFunds],
  ["POST", "/coupons/:code/redemptions", redeemCoupon],
  ["POST", "/reviews", createReview],
].map(([method, pathname, handler]) => ({ method, pattern: new URLPattern({ pathname }), handler }));

async function routeRequest(request) {
  for (const { method, pattern, handler } of routes) {
    const match = request.method === method && pattern.exec({ pathname: request.url });
    if (match) {
      const body = JSON.parse((await text(request)) || "{}");
      return handler({ ...body, ...match.pathname.groups });
    }
  }
  return 404;
}

createServer(async (request, response) => {
  response.statusCode = await routeRequest(request).catch((error) => {
    console.error(`${request.method} ${request.url}: ${error.message}`);
    return 500;
  });
  response.end();
}).listen(process.env.PORT, "127.0.0.1");
