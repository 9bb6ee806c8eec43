// The files of a session's conversation. None is ever held in memory as a whole.

import { randomUUID } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Client as Stub } from "@connectrpc/connect";
import { type Channel, reading, type RequestOptions } from "./channel.js";
import { type File, FileService } from "./generated/capmesh/registry/v1/files_pb.js";
import { checkRequest } from "./options.js";
import { type Plain, plain, present } from "./plain.js";

const CHUNK_BYTES = 1 << 20;

export type FileInfo = Plain<File>;
/** A string is the file's text. Node's streams and web streams are async iterables. */
export type FileContent = string | Uint8Array | Blob | AsyncIterable<Uint8Array | string>;

export interface PutOptions extends RequestOptions {
  /** If the content has any other number of bytes, nothing is stored. */
  size?: number;
}

/** Wherever a method takes a file's name, its `path`, "/files/NAME", does as well. */
export class Files {
  readonly #stub: Stub<typeof FileService>;
  readonly #sessionId: string;

  constructor(channel: Channel, sessionId: string) {
    this.#stub = channel.stub(FileService);
    this.#sessionId = sessionId;
  }

  /** Stores a file, in place of any of that name. If the content's stream fails, nothing is stored. */
  async put(name: string, content: FileContent, options: PutOptions = {}): Promise<FileInfo> {
    checkRequest("files.put", options, "size");
    const [source, knownSize] = sourceOf(content);
    const size = options.size ?? knownSize;
    const first = { ...this.#named(name), size: size === undefined ? undefined : BigInt(size) };
    // Aborting with the source's error hands that very error to the caller.
    const failed = new AbortController();
    async function* pieces() {
      try {
        for await (const piece of source) yield bytesOf(piece);
      } catch (error) {
        failed.abort(error);
        throw error;
      }
    }
    // The gRPC library throws its own errors into this one, which keeps them apart from the source's.
    async function* messages() {
      yield first;
      let sent = 0;
      for await (const bytes of pieces()) {
        for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield { chunk: bytes.subarray(at, at + CHUNK_BYTES) };
        sent += bytes.length;
      }
      // To a gRPC server an aborted stream can look like a whole one, so the mesh goes by the size.
      if (size === undefined) yield { size: BigInt(sent) };
    }
    const signal = options.signal ? AbortSignal.any([options.signal, failed.signal]) : failed.signal;
    return plain(present((await this.#stub.putFile(messages(), { ...options, signal })).file));
  }

  /** Stores a local file. */
  async upload(path: string, name: string = basename(path), options: RequestOptions = {}): Promise<FileInfo> {
    checkRequest("files.upload", options);
    const file = await open(path);
    try {
      const { size } = await file.stat();
      const content = file.createReadStream({ highWaterMark: CHUNK_BYTES, autoClose: false });
      return await this.put(name, content, { ...options, size });
    } finally {
      await file.close();
    }
  }

  /** A file's bytes, in chunks of at most 1 MiB. */
  async *stream(name: string, options: RequestOptions = {}): AsyncGenerator<Uint8Array> {
    checkRequest("files.stream", options);
    const request = this.#named(name);
    for await (const { chunk } of reading(options, (each) => this.#stub.getFile(request, each))) yield chunk;
  }

  /** Writes a file to a local path, which changes only once the last byte has come. */
  async download(name: string, path: string, options: RequestOptions = {}): Promise<void> {
    checkRequest("files.download", options);
    const partial = join(dirname(path), `.capmesh-${randomUUID()}`);
    const file = await open(partial, "wx");
    try {
      await pipeline(this.stream(name, options), file.createWriteStream());
      await rename(partial, path);
    } finally {
      await rm(partial, { force: true });
    }
  }

  async list(options?: RequestOptions): Promise<FileInfo[]> {
    checkRequest("files.list", options);
    return plain((await this.#stub.listFiles({ sessionId: this.#sessionId }, options)).files);
  }

  async delete(name: string, options?: RequestOptions): Promise<void> {
    checkRequest("files.delete", options);
    await this.#stub.deleteFile(this.#named(name), options);
  }

  #named(name: string): { sessionId: string; name: string } {
    return { sessionId: this.#sessionId, name: name.replace(/^\/files\//, "") };
  }
}

function bytesOf(piece: unknown): Uint8Array {
  if (typeof piece === "string") return Buffer.from(piece);
  if (piece instanceof Uint8Array) return piece;
  throw new TypeError("a file's stream must give strings or Uint8Arrays");
}

function sourceOf(content: FileContent): [source: Uint8Array[] | AsyncIterable<Uint8Array | string>, size?: number] {
  if (typeof content === "string") return sourceOf(Buffer.from(content));
  if (content instanceof Uint8Array) return [[content], content.length];
  if (content instanceof Blob) return [content.stream(), content.size];
  if (Symbol.asyncIterator in content) return [content];
  throw new TypeError("a file's content is a string, a Uint8Array, a Blob or an async iterable of bytes");
}
