//! Migrates a service's schema in one transaction, which no pooler spreads over servers or strips of its search path.

use sqlx::{
    AssertSqlSafe, Connection, PgConnection,
    migrate::{MigrateError, Migrator},
};

/// sqlx's own lock belongs to the session, so it has to be let go before the commit. This one lasts.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('capmesh migrations'))";

pub async fn run(
    mut connection: PgConnection,
    schema: &'static str,
    mut migrator: Migrator,
) -> Result<(), MigrateError> {
    let mut transaction = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    let enter = format!("SET LOCAL statement_timeout = 0; SET LOCAL search_path = {schema}; {LOCK}");
    sqlx::raw_sql(AssertSqlSafe(enter)).execute(&mut *transaction).await?;
    adopt_strays(&mut transaction, schema, &migrator).await?;
    migrator.create_schema(schema);
    // An older replica must still start after a newer one has migrated.
    migrator.set_ignore_missing(true);
    migrator.run_direct(None, &mut *transaction, false).await?;
    transaction.commit().await?;
    Ok(connection.close().await?)
}

/// Behind a pooler that dropped its search path, the first release made its tables in `public`. They move to their
/// schema with their rows. Its migrations' checksums tell them from another program's.
async fn adopt_strays(connection: &mut PgConnection, schema: &str, migrator: &Migrator) -> sqlx::Result<()> {
    let look = sqlx::query_as(
        "SELECT count(*) FILTER (WHERE schemaname = 'public' AND tableowner = current_user) > 0,
                count(*) FILTER (WHERE schemaname = $1) > 0
         FROM pg_tables WHERE tablename = '_sqlx_migrations'",
    );
    let (in_public, in_schema): (bool, bool) = look.bind(schema).fetch_one(&mut *connection).await?;
    if !in_public {
        return Ok(());
    }
    let applied = sqlx::query_scalar::<_, Vec<u8>>("SELECT checksum FROM public._sqlx_migrations");
    let applied = applied.fetch_all(&mut *connection).await?;
    let own: Vec<_> =
        migrator.iter().filter(|migration| applied.iter().any(|sum| **sum == *migration.checksum)).collect();
    if own.is_empty() {
        return Ok(());
    }
    if in_schema {
        tracing::warn!(schema, "`public` holds an unused copy of this schema's tables, which can be dropped");
        return Ok(());
    }
    let made = own.iter().flat_map(|migration| migration.sql.as_str().lines()).filter_map(|line| {
        let mut words = line.strip_prefix("CREATE ")?.split([' ', '(']);
        words.next().filter(|kind| ["TABLE", "FUNCTION"].contains(kind)).zip(words.next())
    });
    let moves = made.chain([("TABLE", "_sqlx_migrations")]);
    let moves: String = moves.map(|(kind, name)| format!("ALTER {kind} public.{name} SET SCHEMA {schema};")).collect();
    tracing::warn!(schema, "moving this schema's tables out of `public`");
    let sql = format!("CREATE SCHEMA IF NOT EXISTS {schema}; {moves}");
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.map(drop)
}
