-- A cluster's state: one ordered map of bytes, the same that RocksDB holds for a single machine.
create table tidepoll_state (
    key bytea primary key,
    value bytea not null
) with (fillfactor = 80);

-- Adds to a counter, which is eight big-endian bytes and never falls below zero. Its row stays locked
-- until the commit, so the entries of a log become visible in the order of their numbers.
create function tidepoll_add(counter bytea, amount bigint) returns bytea language sql as $$
    insert into tidepoll_state as state values (counter, int8send(greatest(amount, 0)))
    on conflict (key) do update
        set value = int8send(greatest(('x' || encode(state.value, 'hex'))::bit(64)::bigint + amount, 0))
    returning value
$$;

-- A whole commit in one statement, so that a node that freezes holds no lock. False if the guard fails.
create function tidepoll_commit(
    guard_key bytea, guard_value bytea,
    cleared_from bytea[], cleared_to bytea[], deleted bytea[], put_keys bytea[], put_values bytea[],
    counters bytea[], amounts bigint[], logs bytea[], log_items bigint[], log_values bytea[]
) returns boolean language plpgsql set enable_seqscan = off as $$
begin
    if guard_key is not null then
        -- An advisory lock, because the guard may be that the row does not exist.
        perform pg_advisory_xact_lock('tidepoll_state'::regclass::oid::int, hashtext(encode(guard_key, 'hex')));
        if (select value from tidepoll_state where key = guard_key) is distinct from guard_value then
            return false;
        end if;
    end if;
    for n in 1..cardinality(cleared_from) loop
        delete from tidepoll_state where key >= cleared_from[n] and key < cleared_to[n];
    end loop;
    delete from tidepoll_state where key = any(deleted);
    insert into tidepoll_state select * from unnest(put_keys, put_values)
        on conflict (key) do update set value = excluded.value;
    for n in 1..cardinality(counters) loop
        perform tidepoll_add(counters[n], amounts[n]);
    end loop;
    for n in 1..cardinality(logs) loop
        insert into tidepoll_state values (logs[n] || tidepoll_add(logs[n], log_items[n]), log_values[n]);
    end loop;
    return true;
end
$$;
