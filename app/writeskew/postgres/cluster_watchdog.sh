# Creates and starts a cluster, and removes it when standard input has a line or closes.
bin=$1 directory=$2 cache=$3 settings=$4 locale=$5 icu_locale=$6
trap '' HUP INT TERM PIPE
mkdir -m 700 "$directory" || exit
export PGDATA="$directory/data" LC_ALL=C TZ=UTC

# initdb's result depends on the installation, and on the system's locales, which it imports.
options='--username=writeskew --auth=trust --encoding=UTF8 --lc-messages=C --no-sync'
key=$({
    ls -ilnL "$bin/postgres"; echo "$options $locale $LOCPATH"; locale -a
} 2>&1 | cksum | tr ' ' -)
archive=$cache/$key.tar

# Another user's archive could make the server run a command.
unpack_archive() {
    test -O "$archive" && mkdir -m 700 "$PGDATA" && tar -xf "$archive" -C "$PGDATA" &&
        test -s "$PGDATA/PG_VERSION"
}

# The rename keeps a concurrent reader from seeing part of an archive.
store_archive() {
    test -O "$cache" || return
    find "$cache" -type f -name '*.tar*' -mtime +7 -delete
    partial=$archive.${directory##*/}
    tar -cf "$partial" -C "$PGDATA" . && mv "$partial" "$archive" || rm -f "$partial"
}

run_initdb() {
    "$bin/initdb" $options "$@"
}

# initdb rejects an unknown locale before it writes anything, so the fallback to ICU is cheap.
create_data_directory() {
    unpack_archive 2>/dev/null && return
    rm -rf "$PGDATA"
    run_initdb --locale="$locale" || {
        test -n "$icu_locale" &&
            run_initdb --locale=C.UTF-8 --locale-provider=icu --icu-locale="$icu_locale"
    } || return
    store_archive 2>/dev/null || true
}

if {
    create_data_directory && echo "$settings" >>"$PGDATA/postgresql.conf" && "$bin/pg_ctl" start
} </dev/null >"$directory/log" 2>&1
then echo ready; read -r _
else tail -n 8 "$directory/log"
fi

# pg_ctl itself would look only every 100 ms. It waits if the server is slower than that.
if "$bin/pg_ctl" stop --mode=immediate --no-wait; then
    for _ in 1 2 3 4 5 6 7 8 9 10; do test -e "$PGDATA/postmaster.pid" && sleep 0.01; done
    "$bin/pg_ctl" stop --mode=immediate
fi >/dev/null 2>&1
rm -rf "$directory"
