openapi: 3.1.0
info:
  title: Raftwood HTTP API
  version: "1"
  description: |
    Send records, read and follow topics, and work on queues. Any broker serves any request.
    Fields and parameters may be added within /v1, but none is removed or changes its meaning.
    An unknown parameter, or an unknown field in a request, is refused.
servers:
  - url: /
security:
  - basic: []
  - bearer: []
  - {}

paths:
  /v1/topics/{topic}:
    post:
      operationId: sendRaw
      summary: Send the body as the value of one record
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/idempotencyKey"
        - {name: key, in: query, schema: {type: string}, description: "Any bytes, percent-encoded. Without it the key is null."}
        - {name: header, in: query, schema: {type: array, maxItems: 128, items: {type: string}}, description: NAME=VALUE}
        - {name: partition, in: query, schema: {type: integer, minimum: 0}}
        - {name: delay, in: query, schema: {$ref: "#/components/schemas/Delay"}}
        - {name: at, in: query, schema: {type: string, format: date-time}, description: When to deliver the record.}
        - {name: delay_id, in: query, schema: {type: string}, description: The record replaces the pending one with this id.}
        - {name: routing_key, in: query, schema: {type: string}}
        - {name: job_id, in: query, schema: {type: string}}
        - {name: expires_at, in: query, schema: {type: string, format: date-time}}
      requestBody:
        content:
          "*/*": {}
      responses:
        "200": {$ref: "#/components/responses/Sent"}
        default: {$ref: "#/components/responses/Error"}

  /v1/topics/{topic}/records:
    post:
      operationId: send
      summary: Send records that are given as JSON
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/idempotencyKey"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/Draft"
                - {type: array, minItems: 1, maxItems: 10000, items: {$ref: "#/components/schemas/Draft"}}
          application/x-ndjson:
            schema: {$ref: "#/components/schemas/Draft"}
      responses:
        "200": {$ref: "#/components/responses/Sent"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: read
      summary: Read committed records, by default from the start
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/partitions"
        - $ref: "#/components/parameters/bind"
        - $ref: "#/components/parameters/wait"
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
      responses:
        "200":
          description: A page, which may have fewer records than the limit though more follow.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Page"}
        default: {$ref: "#/components/responses/Error"}

  /v1/topics/{topic}/follow:
    get:
      operationId: follow
      summary: Follow a topic by server-sent events or WebSocket, by default from its end
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/partitions"
        - $ref: "#/components/parameters/bind"
        - {name: ticket, in: query, schema: {type: string}, description: In place of the header Authorization.}
        - {name: Last-Event-ID, in: header, schema: {type: string}, description: "A cursor, which overrides cursor and from."}
      responses:
        "101":
          description: |
            A WebSocket. Each message is a Page, and the first has no records. The last may be an Error,
            after which the socket is closed with 4000 plus the HTTP status. The client sends no messages.
        "200":
          description: |
            Server-sent events, each with the cursor after it as its id. An event without a name is a Record.
            The others are `cursor`, `gap` with a Gap, and `end` with an Error.
          content:
            text/event-stream: {}
        default: {$ref: "#/components/responses/Error"}

  /v1/topics/{topic}/tickets:
    post:
      operationId: issueTicket
      summary: Get a ticket with which a browser may, for a minute, begin to follow this topic as the caller
      parameters:
        - $ref: "#/components/parameters/topic"
      responses:
        "200":
          description: The ticket.
          content:
            application/json:
              schema:
                type: object
                required: [ticket, expires]
                properties:
                  ticket: {type: string}
                  expires: {type: string, format: date-time}
        default: {$ref: "#/components/responses/Error"}

  /v1/queues/{queue}/take:
    post:
      operationId: take
      summary: Lock and return jobs
      parameters:
        - $ref: "#/components/parameters/queue"
        - $ref: "#/components/parameters/wait"
        - {name: topic, in: query, required: true, schema: {type: array, minItems: 1, maxItems: 32, items: {type: string}}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 1}}
      responses:
        "200":
          description: The jobs, or none.
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        default: {$ref: "#/components/responses/Error"}

  /v1/queues/{queue}/ack:
    post:
      operationId: acknowledge
      summary: Finish jobs
      parameters:
        - $ref: "#/components/parameters/queue"
        - $ref: "#/components/parameters/receipt"
      requestBody: {$ref: "#/components/requestBodies/Settlement"}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        default: {$ref: "#/components/responses/Error"}

  /v1/queues/{queue}/release:
    post:
      operationId: release
      summary: Fail jobs, so that they are tried again unless that was their last attempt
      parameters:
        - $ref: "#/components/parameters/queue"
        - $ref: "#/components/parameters/receipt"
        - $ref: "#/components/parameters/error"
        - {name: delay, in: query, schema: {$ref: "#/components/schemas/Delay"}, description: In place of the queue's back-off.}
      requestBody: {$ref: "#/components/requestBodies/Settlement"}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        default: {$ref: "#/components/responses/Error"}

  /v1/queues/{queue}/reject:
    post:
      operationId: reject
      summary: Make dead letters of jobs
      parameters:
        - $ref: "#/components/parameters/queue"
        - $ref: "#/components/parameters/receipt"
        - $ref: "#/components/parameters/error"
      requestBody: {$ref: "#/components/requestBodies/Settlement"}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        default: {$ref: "#/components/responses/Error"}

  /v1/queues/{queue}/renew:
    post:
      operationId: renew
      summary: Keep jobs locked for another full period
      parameters:
        - $ref: "#/components/parameters/queue"
        - $ref: "#/components/parameters/receipt"
      requestBody: {$ref: "#/components/requestBodies/Settlement"}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        default: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    basic: {type: http, scheme: basic}
    bearer: {type: http, scheme: bearer, bearerFormat: JWT}

  parameters:
    topic: {name: topic, in: path, required: true, schema: {type: string}}
    queue: {name: queue, in: path, required: true, schema: {type: string}}
    idempotencyKey:
      name: Idempotency-Key
      in: header
      schema: {type: string, minLength: 1, maxLength: 255}
      description: A repeat of the request stores only what is missing, for 24 hours or until a partition has had 10,000 more keys.
    from:
      name: from
      in: query
      schema: {type: string}
      description: "start, end, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 90m"
    cursor: {name: cursor, in: query, schema: {type: string}, description: From an earlier page or event. It overrides from.}
    partitions:
      name: partition
      in: query
      schema: {type: array, maxItems: 512, items: {type: integer, minimum: 0}}
      description: By default all, and those that are added.
    bind:
      name: bind
      in: query
      schema: {type: array, items: {type: string}}
      description: "Only the records that match one of these bindings, which are written as a queue's: order.*.eu, or region=eu"
    wait: {name: wait, in: query, schema: {type: string}, description: "How long to wait if there is nothing, up to 30s. By default a read waits 0s, and a take 1s."}
    receipt: {name: receipt, in: query, schema: {type: array, items: {type: string}}}
    error: {name: error, in: query, schema: {type: string}, description: The text for the dead letter.}

  requestBodies:
    Settlement:
      description: In place of the parameters.
      content:
        application/json:
          schema:
            type: object
            properties:
              receipts: {type: array, maxItems: 1000, items: {type: string}}
              delay: {$ref: "#/components/schemas/Delay"}
              error: {type: string}

  responses:
    Sent:
      description: Every record is synced on a majority.
      content:
        application/json:
          schema:
            type: object
            required: [results]
            properties:
              results: {type: array, items: {$ref: "#/components/schemas/Result"}}
    Settled:
      description: Every outcome is synced on a majority.
      content:
        application/json:
          schema:
            type: object
            required: [settled]
            properties:
              settled: {type: integer}
    Error:
      description: The request has failed, at least in part. With 429 and 503 comes the header Retry-After.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}

  schemas:
    Bytes:
      description: Null, text, or bytes that need not be UTF-8.
      oneOf:
        - {type: "null"}
        - {type: string}
        - {type: object, required: [base64], properties: {base64: {type: string, contentEncoding: base64}}}
    Delay: {type: string, examples: [500ms, 90s, 1h30m, 7d]}
    Headers:
      type: array
      items:
        type: object
        required: [key]
        properties:
          key: {$ref: "#/components/schemas/Bytes"}
          value: {$ref: "#/components/schemas/Bytes"}
    Draft:
      type: object
      required: [value]
      properties:
        value: {$ref: "#/components/schemas/Bytes"}
        key: {$ref: "#/components/schemas/Bytes"}
        headers:
          oneOf:
            - $ref: "#/components/schemas/Headers"
            - {type: object, additionalProperties: {$ref: "#/components/schemas/Bytes"}}
        partition: {type: integer, minimum: 0}
        time: {type: string, format: date-time}
        delay: {$ref: "#/components/schemas/Delay"}
        at: {type: string, format: date-time}
        delay_id: {type: string}
        routing_key: {type: string}
        job_id: {type: string}
        expires_at: {type: string, format: date-time}
        topic: {type: string, description: "Ignored, so that a Record can be sent as it was read."}
        offset: {type: integer, description: Ignored.}
    Result:
      type: object
      required: [partition]
      properties:
        partition: {type: integer}
        offset: {type: integer, format: int64, description: "If it is stored. For a delayed record, in the staging topic."}
        delayed: {type: boolean}
        stored: {type: string, enum: ["no", unknown], description: If it has no offset.}
    Record:
      type: object
      required: [topic, partition, offset, time, key, value, headers]
      properties:
        topic: {type: string}
        partition: {type: integer}
        offset: {type: integer, format: int64}
        time: {type: string, format: date-time}
        key: {$ref: "#/components/schemas/Bytes"}
        value: {$ref: "#/components/schemas/Bytes"}
        headers: {$ref: "#/components/schemas/Headers"}
    Gap:
      description: The offsets from `from` and below `to` were deleted before they were read.
      type: object
      required: [partition, from, to]
      properties:
        partition: {type: integer}
        from: {type: integer, format: int64}
        to: {type: integer, format: int64}
    Page:
      type: object
      required: [gaps, records, cursor, more]
      properties:
        gaps: {type: array, items: {$ref: "#/components/schemas/Gap"}}
        records: {type: array, items: {$ref: "#/components/schemas/Record"}}
        cursor: {type: string}
        more: {type: boolean, description: The topic goes on past the cursor.}
    Job:
      type: object
      required: [receipt, attempt, locked_until, record]
      properties:
        receipt: {type: string}
        attempt: {type: integer, minimum: 1}
        locked_until: {type: string, format: date-time}
        record: {$ref: "#/components/schemas/Record"}
    Code:
      type: string
      enum: [invalid, unauthenticated, forbidden, not_found, wrong_method, lock_lost, topic_deleted, too_large, unsupported_encoding,
             past_the_end, unknown_host, key_reused, over_limit, upgrade_unfinished, unavailable]
    Error:
      type: object
      required: [code, error]
      properties:
        code: {$ref: "#/components/schemas/Code"}
        error: {type: string, description: "The cause, for people."}
        results: {type: array, items: {$ref: "#/components/schemas/Result"}, description: "After a send. Without it, nothing was stored."}
        settled: {type: integer}
        failed:
          type: array
          items:
            type: object
            required: [receipt, code]
            properties:
              receipt: {type: string}
              code: {$ref: "#/components/schemas/Code"}
