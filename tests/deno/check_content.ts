// Checks a file as the client does before it publishes. Argument: the file's path.

import { toText } from "../../clients/deno/content.ts";

toText(await Deno.readFile(Deno.args[0]), 64 * 2 ** 20);
