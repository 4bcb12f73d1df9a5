-- @expect safe
-- @setup
CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1,0),(2,0); INSERT INTO b VALUES (1,0),(2,0);
CREATE FUNCTION f(t text) RETURNS int LANGUAGE plpgsql SECURITY DEFINER SET search_path = '' AS $$
DECLARE r record; c refcursor; k int; rr public.a; BEGIN
EXECUTE format('SELECT *, ''é☃'' AS "ü" FROM public.%I WHERE id = $1 FOR UPDATE; -- c', t) INTO STRICT r USING 1;
EXECUTE format('SELECT t FROM public.%I t WHERE id = 1 FOR UPDATE', t) INTO r;
EXECUTE format('SELECT FROM public.%I FOR UPDATE', t); GET DIAGNOSTICS k = ROW_COUNT; ASSERT k = 2;
OPEN c FOR EXECUTE format('SELECT * FROM public.%I FOR UPDATE', t); FETCH c INTO rr;
EXECUTE format('UPDATE public.%I SET n = 1 WHERE CURRENT OF %I', t, c); CLOSE c;
EXECUTE format('DO $x$ BEGIN UPDATE public.%I SET n = 2; END $x$', t);
EXECUTE format('UPDATE public.%I SET n = 3; UPDATE public.b SET n = 3 WHERE id = 1;', t); GET DIAGNOSTICS k = ROW_COUNT; ASSERT k = 1;
RETURN 1; END $$;
-- @session x
SELECT f('a');
