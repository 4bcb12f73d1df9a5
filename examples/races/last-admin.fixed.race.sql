-- A team's last admin must not leave: lock the team before changing its members.
--
-- Changes to one team then take turns, and other teams are not held up. At READ COMMITTED the
-- DELETE takes a new snapshot after the wait. Whatever demotes an admin must take the lock too.

-- @expect safe

-- @setup
CREATE TABLE teams (id integer PRIMARY KEY);
CREATE TABLE members (
  id integer PRIMARY KEY,
  team_id integer NOT NULL REFERENCES teams,
  is_admin boolean NOT NULL
);
INSERT INTO teams VALUES (1);
INSERT INTO members VALUES (1, 1, true), (2, 1, true);

-- @session admin copies=2
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT id FROM teams WHERE id = 1 FOR NO KEY UPDATE;
DELETE FROM members WHERE id = :copy
  AND EXISTS (SELECT FROM members WHERE team_id = 1 AND is_admin AND id <> :copy);
COMMIT;

-- @invariant the team has an admin
SELECT count(*) >= 1 FROM members WHERE team_id = 1 AND is_admin;

-- @finally one admin has left
SELECT count(*) = 1 FROM members;
