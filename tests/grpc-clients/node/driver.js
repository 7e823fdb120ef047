// Drives the Node.js client. driving/driver.py describes the conversation.
'use strict';

const readline = require('node:readline');
const rocketmq = require('rocketmq-client-nodejs');
const { FilterType, TransactionResolution } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');

/** @typedef {Record<string, string | number | string[] | undefined>} Fields */

/** @type {Record<string, import('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb').TransactionResolution>} */
const RESOLUTIONS = {
  commit: TransactionResolution.COMMIT,
  rollback: TransactionResolution.ROLLBACK,
  unknown: TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED,
};

/** @type {Record<string, rocketmq.BaseClient>} */
const clients = {};
/** @type {Record<string, ReturnType<rocketmq.Producer['beginTransaction']>>} */
const transactions = {};
/** @type {rocketmq.MessageView[]} */
const received = [];
/** @type {((verdict: string) => void)[]} */
const questions = [];

class Call extends URLSearchParams {
  /** @param {string} name */
  text(name) {
    return this.get(name) ?? '';
  }

  /** @param {string} name of a field in seconds */
  millis(name) {
    return Number(this.get(name)) * 1000;
  }

  get producer() {
    return /** @type {rocketmq.Producer} */ (clients[this.text('client')]);
  }

  get consumer() {
    return /** @type {rocketmq.SimpleConsumer} */ (clients[this.text('client')]);
  }

  get message() {
    return received[Number(this.get('ref'))];
  }
}

/** @param {Fields} fields */
function encode(fields) {
  const form = new URLSearchParams();
  for (const [name, values] of Object.entries(fields)) {
    [values ?? []].flat().forEach(value => form.append(name, String(value)));
  }
  return form.toString();
}

/** @param {Fields} fields */
function say(fields) {
  console.log(`@${encode(fields)}`);
}

/**
 * @param {rocketmq.MessageView} message
 * @param {number} [ref]
 */
function describe(message, ref) {
  if (message.corrupted) {
    throw new Error(`${message.messageId} does not match its digest`);
  }
  return encode({
    ref,
    id: message.messageId,
    topic: message.topic,
    body: message.body.toString('hex'),
    tag: message.tag,
    key: message.keys,
    property: [...message.properties].map(([name, value]) => `${name}=${value}`),
    group: message.messageGroup,
    due: message.deliveryTimestamp?.getTime(),
    attempt: message.deliveryAttempt,
  });
}

/**
 * @param {Call} call
 * @param {rocketmq.MessageView} message
 * @returns {Promise<string>}
 */
function ask(call, message) {
  return new Promise(answer => {
    say({ question: questions.push(answer) - 1, client: call.text('client'), message: describe(message) });
  });
}

/** @param {Call} call */
function options(call) {
  const credentials = { accessKey: call.text('accessKey'), accessSecret: call.text('secret') };
  return {
    endpoints: call.text('endpoints'),
    namespace: '',
    sessionCredentials: credentials.accessKey ? credentials : undefined,
    requestTimeout: call.millis('timeout') || undefined,
  };
}

/** @param {Call} call */
function consumerOptions(call) {
  const filter = new rocketmq.FilterExpression(call.text('filter'), call.has('sql') ? FilterType.SQL : FilterType.TAG);
  return { ...options(call), consumerGroup: call.text('group'), subscriptions: new Map([[call.text('topic'), filter]]) };
}

/**
 * @param {Call} call
 * @param {rocketmq.BaseClient} client
 */
async function start(call, client) {
  await client.startup();
  clients[call.text('client')] = client;
}

/** @type {Record<string, (call: Call) => Promise<Fields | void>>} */
const OPERATIONS = {
  producer: call => start(call, new rocketmq.Producer({
    ...options(call),
    topic: call.text('topic'),
    checker: { check: async message => RESOLUTIONS[await ask(call, message)] },
  })),
  simple: call => start(call, new rocketmq.SimpleConsumer({ ...consumerOptions(call), awaitDuration: call.millis('await') })),
  push: call => start(call, new rocketmq.PushConsumer({
    ...consumerOptions(call),
    messageListener: {
      consume: async message =>
        await ask(call, message) === 'success' ? rocketmq.ConsumeResult.SUCCESS : rocketmq.ConsumeResult.FAILURE,
    },
  })),
  async send(call) {
    const transaction = call.has('transactional') ? call.producer.beginTransaction() : undefined;
    const receipt = await call.producer.send({
      topic: call.text('topic'),
      body: Buffer.from(call.text('body'), 'hex'),
      tag: call.get('tag') ?? undefined,
      keys: call.getAll('key'),
      properties: new Map(call.getAll('property').map(pair => {
        const [name, ...value] = pair.split('=');
        return [name, value.join('=')];
      })),
      messageGroup: call.get('group') ?? undefined,
      deliveryTimestamp: call.has('due') ? new Date(Number(call.get('due'))) : undefined,
    }, transaction);
    if (transaction) {
      transactions[receipt.messageId] = transaction;
    }
    return { id: receipt.messageId, handle: receipt.recallHandle };
  },
  commit: call => transactions[call.text('id')].commit(),
  rollback: call => transactions[call.text('id')].rollback(),
  recall: async call => ({ id: (await call.producer.recallMessage(call.text('topic'), call.text('handle'))).messageId }),
  async receive(call) {
    const batch = await call.consumer.receive(Number(call.get('count')), call.millis('invisible'));
    return { message: batch.map(message => describe(message, received.push(message) - 1)) };
  },
  ack: call => call.consumer.ack(call.message),
  change: call => call.consumer.changeInvisibleDuration(call.message, call.millis('invisible')),
  answer: async call => questions[Number(call.get('question'))](call.text('verdict')),
  close: call => clients[call.text('client')].shutdown(),
};

/**
 * @param {unknown} error
 * @returns {string}
 */
function withCauses(error) {
  return error instanceof Error && error.cause ? `${error}: ${withCauses(error.cause)}` : String(error);
}

/** @param {Call} call */
async function serve(call) {
  try {
    say({ call: call.text('call'), ...await OPERATIONS[call.text('op')](call) });
  } catch (error) {
    console.error(error);
    say({ call: call.text('call'), error: withCauses(error) });
  }
}

readline.createInterface(process.stdin).on('line', line => serve(new Call(line))).on('close', () => process.exit());
