-- A team's last admin must not leave.
--
-- The check and the delete are one statement, which looks atomic. But a statement sees only what
-- was committed when it began, so each admin still sees the other, whose delete has yet to commit.

-- @expect unsafe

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
DELETE FROM members WHERE id = :copy
  AND EXISTS (SELECT FROM members WHERE team_id = 1 AND is_admin AND id <> :copy);

-- @invariant the team has an admin
SELECT count(*) >= 1 FROM members WHERE team_id = 1 AND is_admin;

-- @finally one admin has left
SELECT count(*) = 1 FROM members;
