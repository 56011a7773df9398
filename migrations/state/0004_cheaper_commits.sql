-- These two do what they did before, at less cost. A function in plain SQL is planned anew at each call.
create or replace function tidepoll_add(counter bytea, amount bigint) returns bytea language plpgsql as $$
declare
    total bytea;
begin
    insert into tidepoll_state as state values (counter, int8send(greatest(amount, 0)))
        on conflict (key) do update
            set value = int8send(greatest(('x' || encode(state.value, 'hex'))::bit(64)::bigint + amount, 0))
        returning value into total;
    return total;
end
$$;

create or replace function tidepoll_commit_3(
    guard_key bytea, guard_value bytea,
    cleared_from bytea[], cleared_to bytea[], deleted bytea[], put_keys bytea[], put_values bytea[],
    counters bytea[], amounts bigint[], logs bytea[], log_items bigint[], log_values bytea[]
) returns boolean language plpgsql set enable_seqscan = off as $$
declare
    total bytea;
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
    -- For an empty list, the server would plan this statement anew at each call.
    if cardinality(deleted) > 0 then
        delete from tidepoll_state where key = any(deleted);
    end if;
    insert into tidepoll_state select * from unnest(put_keys, put_values)
        on conflict (key) do update set value = excluded.value;
    for n in 1..cardinality(counters) loop
        total := tidepoll_add(counters[n], amounts[n]);
    end loop;
    for n in 1..cardinality(logs) loop
        total := tidepoll_add(logs[n], log_items[n]);
        insert into tidepoll_state values (logs[n] || total, log_values[n]);
    end loop;
    return true;
end
$$;
