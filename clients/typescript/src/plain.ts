// Protobuf messages as ordinary objects.

import { isMessage } from "@bufbuild/protobuf";
import { type Timestamp, timestampDate, TimestampSchema } from "@bufbuild/protobuf/wkt";

/** A message with numbers for its 64-bit integers and Dates for its timestamps, so that JSON.stringify takes it. */
export type Plain<T> = T extends bigint ? number
  : T extends Timestamp ? Date
  : T extends Uint8Array ? T
  : T extends (infer Item)[] ? Plain<Item>[]
  : T extends object ? { [Key in keyof T as Exclude<Key, "$typeName" | "$unknown">]: Plain<T[Key]> }
  : T;

export function plain<T>(value: T): Plain<T>;
export function plain(value: unknown): unknown {
  if (typeof value === "bigint") return Number(value);
  if (Array.isArray(value)) return value.map(plain);
  if (isMessage(value, TimestampSchema)) return timestampDate(value);
  if (!isMessage(value)) return value;
  const fields = Object.entries(value).filter(([key]) => !key.startsWith("$"));
  return Object.fromEntries(fields.map(([key, field]) => [key, plain(field)]));
}

/** For a message field that the mesh always sets. */
export function present<T>(field: T | undefined): T {
  if (field === undefined) throw new Error("the mesh's answer lacks a field that it must have");
  return field;
}

/** The items of all pages of a list. Only one page is held at a time. */
export async function* paged<Page extends { nextPageToken: string }, Item>(
  fetch: (pageToken: string) => Promise<Page>,
  items: (page: Page) => Item[],
): AsyncGenerator<Item> {
  let token = "";
  do {
    const page = await fetch(token);
    yield* items(page);
    token = page.nextPageToken;
  } while (token);
}
