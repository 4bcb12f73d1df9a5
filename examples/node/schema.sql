CREATE TABLE users (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    email text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE products (id int PRIMARY KEY, stock int NOT NULL);
CREATE TABLE orders (id int PRIMARY KEY, paid int NOT NULL);
CREATE TABLE refunds (id serial PRIMARY KEY, order_id int NOT NULL REFERENCES orders, amount int NOT NULL);
CREATE TABLE wallets (id int PRIMARY KEY, balance int NOT NULL);
CREATE TABLE coupons (code text PRIMARY KEY, state text NOT NULL);
CREATE TABLE reviews (id serial PRIMARY KEY, body text NOT NULL, created_at timestamptz NOT NULL DEFAULT now());

INSERT INTO products VALUES (1, 1);
INSERT INTO orders VALUES (1, 100);
INSERT INTO wallets VALUES (1, 100), (2, 100);
INSERT INTO coupons VALUES ('WELCOME', 'open');
