//! What is said to PostgreSQL.

// Compressing would be done under the ledger's lock, so large values are stored as they are.
pub const TABLES: &str = r#"
    CREATE TABLE lychgate_records (
        id bigint PRIMARY KEY, about bigint, nodes bytea NOT NULL, checkpoint text,
        record bytea NOT NULL, payload bytea);
    CREATE INDEX lychgate_records_about ON lychgate_records (about) WHERE about IS NOT NULL;
    ALTER TABLE lychgate_records ALTER record SET STORAGE EXTERNAL, ALTER payload SET STORAGE EXTERNAL;
    CREATE TABLE lychgate_keys (key bytea PRIMARY KEY, id bigint NOT NULL);
    CREATE TABLE lychgate_orders (
        target text COLLATE "C", id bigint, expires_at bigint NOT NULL, PRIMARY KEY (target, id));
    CREATE TABLE lychgate_kept (name text COLLATE "C" PRIMARY KEY, value bytea NOT NULL);
    ALTER TABLE lychgate_kept ALTER value SET STORAGE EXTERNAL;
    CREATE TABLE lychgate_layout (version integer NOT NULL);
"#;

// A plan is made once, perhaps while a table is tiny, so it must be one that uses the index.
pub const SETTINGS: &str = "
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET jit = off; SET max_parallel_workers_per_gather = 0; SET statement_timeout = 0;
    SET default_transaction_isolation = 'read committed';
";
pub const LAYOUT: &str = "
    SELECT version, current_setting('fsync') = 'on',
        has_table_privilege('lychgate_records', 'INSERT') AND has_table_privilege('lychgate_kept', 'UPDATE')
    FROM lychgate_layout";

/// Each statement after the lock must see what the last writer committed.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// INVARIANT: the commit is synchronous whatever the server's default, unless that is stronger. The
/// server ends the turn of a writer that says nothing for five seconds.
pub const TERMS: &str = "
    SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
            WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),
        set_config('idle_in_transaction_session_timeout', '5s', true),
        set_config('lock_timeout', '6s', true),
        pg_advisory_xact_lock('lychgate_records'::regclass::oid::int, 0)";
/// That time-out does not run in the middle of a statement that is being sent or answered.
pub const EVICT: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND (classid, objid, objsubid) = ('lychgate_records'::regclass::oid, 0, 2)
        AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '5s'";
pub const HEAD: &str = "
    SELECT last.id, last.checkpoint, floor(date_part('epoch', clock_timestamp()) * 1000)::bigint,
        (SELECT value FROM lychgate_kept WHERE name = $1)
    FROM (VALUES (0)) one LEFT JOIN
        (SELECT id, checkpoint FROM lychgate_records ORDER BY id DESC LIMIT 1) last ON true";
pub const FREEZE: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '10min'; SELECT";

/// A post that has been silent for a minute is given up, so a frozen gate does not keep it.
pub const TAKE_POST: &str = "
    SELECT set_config('idle_session_timeout', '1min', false)
    WHERE pg_try_advisory_lock('lychgate_kept'::regclass::oid::int, $1)";
pub const LEAVE_POST: &str =
    "SELECT pg_advisory_unlock_all(), set_config('idle_session_timeout', '0', false)";

pub const CLEAR: &str = "TRUNCATE lychgate_records, lychgate_keys, lychgate_orders, lychgate_kept";
pub const APPEND: &str = "
    WITH keys AS (
        INSERT INTO lychgate_keys SELECT unnest($7::bytea[]), unnest($8::bigint[])
        ON CONFLICT (key) DO UPDATE SET id = excluded.id),
    orders AS (
        INSERT INTO lychgate_orders SELECT unnest($9::text[]), unnest($10::bigint[]), unnest($11::bigint[]))
    INSERT INTO lychgate_records
    SELECT unnest($1::bigint[]), unnest($2::bigint[]), unnest($3::bytea[]), unnest($4::text[]),
        unnest($5::bytea[]), unnest($6::bytea[])";
pub const SET_VALUES: &str = "
    INSERT INTO lychgate_kept SELECT unnest($1::text[]), unnest($2::bytea[])
    ON CONFLICT (name) DO UPDATE SET value = excluded.value";
pub const ERASE: &str =
    "UPDATE lychgate_records SET payload = NULL WHERE id = ANY($1) AND payload IS NOT NULL";

pub const LAST: &str = "SELECT id FROM lychgate_records ORDER BY id DESC LIMIT 1";
/// From `$1` to before `$2`: at most `$3` rows, until `$4` bytes are passed, with payloads if `$5`.
pub const PAGE: &str = "
    SELECT id, about, nodes, checkpoint, record, CASE WHEN $5 THEN payload END
    FROM (SELECT *, sum(bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - bytes AS before
        FROM (SELECT *, length(record) + CASE WHEN $5 THEN coalesce(length(payload), 0) ELSE 0 END AS bytes
            FROM lychgate_records WHERE id >= $1 AND id < $2 ORDER BY id LIMIT $3) first) counted
    WHERE before < $4 ORDER BY id";
/// What other gates have just written. Only an act that people sign can be large.
pub const NEWS: &str = "
    SELECT id, about, nodes, checkpoint, record, NULL::bytea FROM lychgate_records
    WHERE id >= $1 ORDER BY id LIMIT 1024";
pub const SMALL_ROWS: &str = "
    SELECT id, about, nodes, checkpoint, record, payload FROM lychgate_records
    WHERE id = ANY($1) AND length(record) + coalesce(length(payload), 0) <= 16384";
/// For each range from `$1` to `$2`, in order: where its keys point.
pub const ALL_KEYED: &str = "
    SELECT ARRAY(SELECT id FROM lychgate_keys WHERE key BETWEEN first AND last ORDER BY id)
    FROM unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY AS wanted (first, last, place) ORDER BY place";
pub const FOLLOWING: &str = "SELECT id FROM lychgate_records WHERE about = $1 ORDER BY id";
pub const FOLLOWED: &str =
    "SELECT DISTINCT about FROM lychgate_records WHERE about >= $1 AND about < $2 ORDER BY about";
pub const ORDERS: &str = "SELECT id FROM lychgate_orders WHERE target = $1 AND id > $2 AND expires_at > $3 ORDER BY id LIMIT $4";
pub const KEYED: &str = "SELECT id FROM lychgate_keys WHERE key BETWEEN $1 AND $2 ORDER BY id";
pub const VALUE: &str = "SELECT value FROM lychgate_kept WHERE name = $1";
pub const KEYS_AFTER: &str =
    "SELECT key, id FROM lychgate_keys WHERE key > $1 ORDER BY key LIMIT $2";
pub const ORDERS_AFTER: &str =
    "SELECT * FROM lychgate_orders WHERE (target, id) > ($1, $2) ORDER BY target, id LIMIT $3";
pub const VALUE_NAMES: &str = "SELECT name FROM lychgate_kept ORDER BY name";
