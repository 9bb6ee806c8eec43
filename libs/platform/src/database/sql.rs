//! Runs a statement with its parameters as one tuple, and gives its failure as the status that a caller gets.

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use sqlx::{
    Encode, FromRow, PgExecutor, Postgres, Type,
    postgres::{PgArguments, PgRow},
    query::{Query, QueryAs, QueryScalar},
};
use tonic::Status;

use super::db_error;

type Done<'e, T> = BoxFuture<'e, Result<T, Status>>;

pub trait Sql<'e>: Sized {
    type Row;
    fn param(self, value: impl Encode<'e, Postgres> + Type<Postgres> + 'e) -> Self;
    fn one<'c: 'e>(self, on: impl PgExecutor<'c> + 'e, params: impl Params<'e>) -> Done<'e, Self::Row>;
    fn optional<'c: 'e>(self, on: impl PgExecutor<'c> + 'e, params: impl Params<'e>) -> Done<'e, Option<Self::Row>>;
    fn all<'c: 'e>(self, on: impl PgExecutor<'c> + 'e, params: impl Params<'e>) -> Done<'e, Vec<Self::Row>>;

    /// Only binds them, for a caller that has errors of its own.
    fn params(self, params: impl Params<'e>) -> Self {
        params.bind_to(self)
    }

    /// Gives the number of rows that it has changed.
    fn run<'c: 'e>(self, on: impl PgExecutor<'c> + 'e, params: impl Params<'e>) -> Done<'e, u64>
    where
        Self: sqlx::Execute<'e, Postgres> + 'e,
    {
        on.execute(self.params(params)).map_ok(|done| done.rows_affected()).map_err(db_error).boxed()
    }
}

pub trait Params<'e> {
    fn bind_to<Q: Sql<'e>>(self, query: Q) -> Q;
}

macro_rules! statement {
    ($query:ident gives $row:ty $(, $generic:ident read as $read:ty)?) => {
        impl<'e $(, $generic: Send + Unpin + 'e)?> Sql<'e> for $query<'e, Postgres, $($generic,)? PgArguments>
        $(where $read: for<'r> FromRow<'r, PgRow>)?
        {
            type Row = $row;
            fn param(self, value: impl Encode<'e, Postgres> + Type<Postgres> + 'e) -> Self {
                self.bind(value)
            }
            fn one<'c: 'e>(self, on: impl PgExecutor<'c> + 'e, params: impl Params<'e>) -> Done<'e, $row> {
                self.params(params).fetch_one(on).map_err(db_error).boxed()
            }
            fn optional<'c: 'e>(self, on: impl PgExecutor<'c> + 'e, params: impl Params<'e>) -> Done<'e, Option<$row>> {
                self.params(params).fetch_optional(on).map_err(db_error).boxed()
            }
            fn all<'c: 'e>(self, on: impl PgExecutor<'c> + 'e, params: impl Params<'e>) -> Done<'e, Vec<$row>> {
                self.params(params).fetch_all(on).map_err(db_error).boxed()
            }
        }
    };
}
statement!(Query gives PgRow);
statement!(QueryAs gives R, R read as R);
statement!(QueryScalar gives R, R read as (R,));

macro_rules! tuples {
    () => {};
    ($dropped:ident $($value:ident)*) => {
        impl<'e, $($value: Encode<'e, Postgres> + Type<Postgres> + 'e),*> Params<'e> for ($($value,)*) {
            #[allow(non_snake_case, reason = "each value has its type's name")]
            fn bind_to<Q: Sql<'e>>(self, query: Q) -> Q {
                let ($($value,)*) = self;
                query$(.param($value))*
            }
        }
        tuples!($($value)*);
    };
}
tuples!(A B C D E F G H I J);
