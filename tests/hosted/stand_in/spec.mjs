// Holds requests and answers to a published OpenAPI or Swagger file, or to a .proto file.
import fs from 'node:fs';

import { require } from './core.mjs';

/** A copy in which a member that the specification does not name is a fault, as it would be ignored or refused. */
function closed(value) {
  if (Array.isArray(value)) return value.map(closed);
  if (value === null || typeof value !== 'object') return value;
  const copy = Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, closed(inner)]));
  if (copy.properties && !copy.allOf) copy.additionalProperties ??= false;
  if (!copy.type) delete copy.nullable;
  return copy;
}

/** `relative(pathname)` gives the path as the specification spells it, or nothing if another one covers the request. */
export function openApi(file, relative) {
  const text = fs.readFileSync(file, 'utf8');
  const spec = file.endsWith('.json') ? JSON.parse(text) : require('yaml').parse(text);
  const Ajv = require('ajv');
  const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false, code: { optimize: false } });
  ajv.addSchema(closed({ components: { schemas: spec.components?.schemas }, definitions: spec.definitions }), 'spec');
  const resolved = (part) => part?.$ref?.split('/').slice(1).reduce((at, name) => at[name], spec) ?? part;
  const validators = new Map();
  const faultsOf = (what, schema, value) => {
    if (!validators.has(schema)) {
      validators.set(schema, ajv.compile(JSON.parse(JSON.stringify(closed(schema)).replaceAll('"#/', '"spec#/'))));
    }
    const validate = validators.get(schema);
    return validate(value) ? [] : [`${what} ${JSON.stringify(validate.errors)}`];
  };
  const paths = Object.keys(spec.paths)
    .sort((a, b) => a.split('{').length - b.split('{').length)
    .map((name) => [new RegExp(`^${name.replace(/\{\w+\}/g, '[^/]+')}$`), spec.paths[name]]);

  return (exchange) => {
    const target = relative(exchange.url.pathname);
    if (!target) return undefined;
    const method = exchange.method.toLowerCase();
    const operation = paths.find(([pattern, item]) => pattern.test(target) && item[method])?.[1][method];
    if (!operation) return ['the specification has no such operation'];
    const faults = operation.deprecated ? ['it is deprecated'] : [];

    const parameters = (operation.parameters ?? []).map(resolved);
    const inQuery = parameters.filter((parameter) => parameter.in === 'query');
    for (const name of Object.keys(exchange.query)) {
      if (!inQuery.some((parameter) => parameter.name === name)) faults.push(`unknown parameter ${name}`);
    }
    for (const { name, required } of inQuery) if (required && !(name in exchange.query)) faults.push(`no ${name}`);

    const body = resolved(operation.requestBody) ?? parameters.find((parameter) => parameter.in === 'body');
    const schemaOf = (part) => part?.content?.['application/json']?.schema ?? part?.schema;
    if (exchange.headers['content-type'] === 'application/json') {
      faults.push(...(schemaOf(body) ? faultsOf('request', schemaOf(body), exchange.json) : ['it takes no JSON']));
    } else if (body?.required && !body.content?.[exchange.headers['content-type']?.split(';')[0]]) {
      faults.push('the body is missing, or of another type');
    }

    const { status, json } = exchange.answer;
    const response = resolved(operation.responses[status]);
    if (!response && status !== 101) faults.push(`it never answers ${status}`);
    if (schemaOf(response) && json !== undefined) faults.push(...faultsOf('answer', schemaOf(response), json));
    return faults;
  };
}

/** Gives `(type, json) => faults` for messages in protobuf's JSON form. */
export function protoJson(file) {
  const { root } = require('protobufjs').parse(fs.readFileSync(file, 'utf8'));
  root.resolveAll();
  const faultsOf = (type, message) =>
    Object.entries(message).flatMap(([name, value]) => {
      const field = type.fields[name];
      if (!field) return [`${type.name} has no field ${name}`];
      const values = field.map ? Object.values(value) : field.repeated ? value : [value];
      if (field.resolvedType?.fields) return values.flatMap((inner) => faultsOf(field.resolvedType, inner));
      const kind = { string: 'string', bytes: 'string', bool: 'boolean' }[field.type] ?? 'number';
      const fits = (inner) => (field.resolvedType ? inner in field.resolvedType.values : typeof inner === kind);
      return values.every(fits) ? [] : [`${type.name}.${name} is no ${field.type}`];
    });
  return (type, message) => faultsOf(root.lookupType(type), message);
}
