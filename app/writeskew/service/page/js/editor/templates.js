// The texts that a new race file starts from.

export const SKELETON = `-- @setup
-- Create the tables, and insert the starting rows.


-- @session request copies=2
BEGIN;
-- Write the statements that one request sends.

COMMIT;

-- @invariant the rule's title
-- Write one query that must return true after every commit.

`;

const EXPECT_SECTION = /^[ \t]*--[ \t]*@expect[ \t]+(\w+).*\n{0,2}/im;

/**
 * Return the verdict that the `@expect` section of `race` names, if it has one.
 * @param {string} race
 */
export const findExpectedVerdict = (race) => EXPECT_SECTION.exec(race)?.[1].toLowerCase();

/**
 * Remove the `@expect` section, with which the command would exit with 0 on a broken file.
 * @param {string} race
 */
export const removeExpectedVerdict = (race) => race.replace(EXPECT_SECTION, "");
