// Compiled and never run: the formats that the README has no example of fit their vendor's own types.

import { Client } from "capmesh";
import { OpenAIChatToolkit } from "capmesh/openai";
import OpenAI from "openai";

const toolkit = await OpenAIChatToolkit.open(new Client());
const messages: OpenAI.ChatCompletionMessageParam[] = [];
const completion = await new OpenAI().chat.completions.create({ model: "", messages, tools: toolkit.tools() });
messages.push(...(await toolkit.answer(completion)));
