"""The data and the rule of bench/races/checkout-2x40.race.sql, shared by its ORM versions."""

USER_IDS = (1, 2)
CART_PRODUCT_IDS = range(1, 9)
SEED_SQL = """
INSERT INTO users (name, last_seen) SELECT 'user ' || n, 0 FROM generate_series(1, 8) n;
INSERT INTO settings (value) SELECT 'on' FROM generate_series(1, 30);
INSERT INTO products (price) SELECT n * 10 FROM generate_series(1, 30) n;
INSERT INTO stock (product_id, quantity) VALUES (1, 1)
"""
RULE_SQL = "SELECT count(*) <= 1 FROM sales"
RESET_SQL = """
DELETE FROM sales; DELETE FROM order_lines; DELETE FROM orders;
UPDATE users SET last_seen = 0; UPDATE stock SET quantity = 1;
SELECT setval(pg_get_serial_sequence(name, 'id'), 1, false)
FROM unnest(ARRAY['sales', 'order_lines', 'orders']) name
"""
